"""A mutating admission webhook on loopback, for the Deployments of one namespace."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.certificates import loopback_tls
from tests.support.manifests import deployment
from tests.support.waiting import eventually


def stamp_and_mirror(request):
    """Stamps each write, and points a new Deployment at a mirror. The label `unpatchable` makes it fail."""
    body, now = request["object"], str(time.time())
    annotations = body["metadata"].get("annotations", {})
    stamps = {"admitted": now} | ({"checked": now} if "checked" in annotations else {})
    patch = [{"op": "add", "path": "/metadata/annotations", "value": annotations | stamps}]
    if request["operation"] == "CREATE":
        image = body["spec"]["template"]["spec"]["containers"][0]["image"]
        patch.append({"op": "add", "path": "/spec/template/spec/containers/0/image", "value": f"mirror/{image}"})
    return [{"op": "remove", "path": "/nothing"}] if "unpatchable" in body["metadata"].get("labels", {}) else patch


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        patch = base64.b64encode(json.dumps(stamp_and_mirror(request)).encode()).decode()
        review["response"] = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        if why := self.server.deny(request):
            review["response"] = {"uid": request["uid"], "allowed": False, "status": {"message": why}}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def mutating_webhook(kubectl, namespace, folder, deny=lambda request: None):
    """`deny` gives the reason to refuse a request, if any."""
    ca, tls = loopback_tls(folder)
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.deny = deny
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    rule = {
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "resources": ["deployments"],
        "operations": ["CREATE", "UPDATE"],
    }
    webhook = {
        "name": "stamp.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": base64.b64encode(ca).decode()},
        "rules": [rule],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    kubectl("create", "-f-", stdin=json.dumps(kind | {"metadata": {"name": namespace}, "webhooks": [webhook]}))
    try:
        eventually(lambda: "mirror/" in kubectl("create", "-f-", "--dry-run=server", "-ojson", stdin=deployment()))
        yield
    finally:
        kubectl("delete", "mutatingwebhookconfiguration", namespace)
        server.shutdown()
        server.server_close()
