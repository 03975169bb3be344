"""Instances through the real daemon. Each test is one story."""

import json

import pytest

from reconciler.api.names import RECORD_LABEL
from reconciler.api.objects import Owner
from reconciler.demo.counters import server_requests
from reconciler.kube.client import APPROVALS, EVENTS, SECRETS
from reconciler.kube.transport import ApiError
from tests.support.chart_servers import PASSWORD, ChartRepository
from tests.support.charts import helm, package, write_chart
from tests.support.cli import Cli
from tests.support.manifests import config_map, config_map_template, encoded, manifest, pairs, pod_spec, secret, service
from tests.support.templates import TENANT_LABEL, resource
from tests.support.waiting import eventually

OWNER = config_map("owner", owner="${OWNER}", home="${namespace}")
PARAMETERS = [{"name": "OWNER", "required": True, "validation": "^[a-z]+$"}]
cli = Cli("default")


def records(platform, instance):
    selector = f"{RECORD_LABEL}={Owner(instance.resource.kind, instance.namespace, instance.name).id}"
    return {secret["metadata"]["namespace"] for secret in platform.cluster.objects(SECRETS, "", selector)}


def test_an_instance_follows_its_template_and_its_namespaces_until_it_is_deleted(platform):
    a, outside = platform.namespace("a", labels={TENANT_LABEL: "red"}), platform.namespace("outside", member=False)
    extra = config_map("extra", tenant="${tenant}", size="${{namespace.metadata.labels.size}}")
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "${namespace}"}}
    template = platform.template(OWNER, extra, role, parameters=PARAMETERS)
    instance = platform.instance(template, parameters=pairs(OWNER="platform"))
    instance.until_counts(matched=1, deployed=1, Ready=True, Synced=True, Drifted=False)
    assert platform.data(a, "owner") == {"owner": "platform", "home": a}
    assert platform.data(a, "extra") == {"tenant": "red"}
    assert platform.get(outside, "owner") is None

    b, doomed = platform.namespace("b"), platform.namespace("doomed")
    platform.set_member(outside, True)
    platform.label(a, size="3")
    platform.until_data(a, "extra", {"tenant": "red", "size": "3"})
    instance.until_counts(deployed=4, Drifted=False)

    platform.edit(b, "owner", data={"owner": "me", "more": "x"})
    platform.delete(outside, "owner")
    platform.until_data(b, "owner", {"owner": "platform", "home": b})
    platform.until_data(outside, "owner", {"owner": "platform", "home": outside})
    eventually(lambda: instance.metric("reconciler_heals_total") == 2)

    # What goes with a namespace is no drift, and what it had elsewhere goes too.
    platform.delete("", doomed, "Namespace")
    platform.set_member(outside, False)
    instance.until_counts(matched=2, deployed=2, Synced=True)
    platform.delete(doomed, "owner")
    assert [platform.get(outside, "owner"), *(platform.get("", name, "ClusterRole") for name in (outside, doomed))] == [
        None
    ] * 3

    platform.template(config_map("owner", home="${namespace}"), role, parameters=PARAMETERS)
    platform.until_data(a, "owner", {"home": a})
    platform.until_data(b, "extra", None)
    instance.until(Ready=True, Drifted=False)
    assert instance.metric("reconciler_drift_events_total") == 2

    assert records(platform, instance) == {platform.daemon.namespace}
    instance.delete()
    eventually(lambda: instance.body is None)
    assert [platform.get(a, "owner"), platform.get("", a, "ClusterRole"), records(platform, instance)] == [
        None,
        None,
        set(),
    ]


def test_a_bad_parameter_or_template_changes_nothing_and_heals_go_on(platform):
    a = platform.namespace("a")
    template = platform.template(OWNER, parameters=PARAMETERS)
    instance = platform.instance(template)
    instance.until_message("the parameter OWNER is required", Ready="InvalidParameter")
    assert platform.get(a, "owner") is None
    instance.patch(parameters=pairs(OWNER="platform"))
    instance.until_counts(deployed=1)
    before = platform.get(a, "owner")

    instance.patch(parameters=pairs(OWNER="Hunter2", OWNRE="x"))
    instance.until_message("declares no parameter OWNRE. Did you mean OWNER?")
    assert "the value of the parameter OWNER does not match ^[a-z]+$" in instance.message("Ready")
    assert "Hunter2" not in json.dumps(instance.status)
    instance.patch(parameters=pairs(OWNER="platform"), selector={"matchLabels": None})
    instance.until_message("the selector is empty")
    with pytest.raises(ApiError, match=r"spec\.selector: Required"):
        instance.patch(selector=None)
    instance.patch(selector=platform.selector)

    platform.template(resources={"manifests": []}, parameters=PARAMETERS)
    instance.until_message("it has no resources")
    platform.template(config_map("other") | {"kind": "ConfigMop"}, parameters=PARAMETERS)
    instance.until_message("Did you mean ConfigMap?")
    platform.delete_template(template)
    instance.until_message(f"the Template {template} does not exist")
    assert platform.get(a, "owner") == before
    platform.delete(a, "owner")
    platform.until_data(a, "owner", before["data"])

    instance.delete()
    platform.until_data(a, "owner", None)


def test_a_namespace_that_fails_keeps_what_it_has_and_stops_no_other(platform):
    """One each fails to render, to validate and to apply."""
    names = ["fine", "render", "valid", "write"]
    fine, render, valid, write = (platform.namespace(name, annotations={"port": "80"}) for name in names)
    old = config_map("old", node="${namespace.metadata.annotations.node}")
    instance = platform.instance(platform.template(old))
    instance.until_counts(deployed=4)

    for namespace, notes in ((render, {"port": "[80"}), (valid, {"port": "99999"}), (write, {"node": "30081"})):
        platform.edit("", namespace, "Namespace", metadata={"annotations": notes})
    platform.until_data(write, "old", {"node": "30081"})
    # A dry run does not see that two new Services want one port. The server hands out none this low by itself.
    port = {"port": "${{namespace.metadata.annotations.port}}", "nodePort": "${{namespace.metadata.annotations.node}}"}
    services = [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name},
            "spec": {"type": "NodePort", "ports": [port]},
        }
        for name in ("one", "two")
    ]
    last = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "last"}}
    last["template"] = {"spec": {"containers": [{"name": "app", "image": "app"}]}}
    platform.template(*services, last)
    instance.until_counts(deployed=1, failed=3, Ready=False, Synced=False)
    platform.until_data(fine, "old", None)
    assert platform.get(fine, "last", "PodTemplate")
    messages = {failure["namespace"]: failure["message"] for failure in instance.status["failures"]}
    assert "is not one YAML value" in messages[render]
    assert "spec.ports[0].port: Invalid value: 99999" in messages[valid]
    assert "already allocated" in messages[write]
    assert all(
        platform.get(message, "old") and not platform.get(message, "last", "PodTemplate") for message in messages
    )
    assert f"{valid}: Template" in cli("status", f"cti/{instance.name}").out

    late = [platform.namespace(f"x{number}", annotations={"port": "0"}) for number in range(9)]
    assert len(instance.until_counts(failed=12)["failures"]) == 10
    for namespace in late:
        platform.set_member(namespace, False)
    for namespace in messages:
        platform.edit("", namespace, "Namespace", metadata={"annotations": {"port": "80", "node": None}})
    instance.until_counts(deployed=4, failed=0, Ready=True, Synced=True)
    assert not any(platform.get(message, "old") for message in messages)


def test_of_many_new_namespaces_a_sample_is_validated_and_one_that_is_refused_stops_no_other(platform):
    keys = ["fine", "not valid", *["fine"] * 22]
    names = [platform.namespace(f"n{number:02}", annotations={"key": key}) for number, key in enumerate(keys)]
    platform.until_heard(len(names))
    last = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "last"}}
    last["spec"] = {"type": "ExternalName", "externalName": "example.org"}
    template = platform.template(config_map("first", **{"${namespace.metadata.annotations.key}": "1"}), last)
    before = server_requests(platform.cluster)
    status = platform.instance(template).until_counts(deployed=23, failed=1)
    assert status["failures"][0]["namespace"] == names[1]
    assert [name for name in names if not platform.get(name, "last", "Service")] == [names[1]]
    assert (server_requests(platform.cluster) - before)["dry-run APPLY configmaps"] < 12


def test_emptying_most_namespaces_waits_for_approval_while_new_ones_are_served(platform):
    kept = platform.namespace("kept", labels={"keep": platform.id})
    others = [platform.namespace(name) for name in "ab"]
    many = [config_map(f"c{number}", a="1") for number in range(12)]
    instance = platform.instance(platform.template(*many))
    instance.until_counts(deployed=3)

    instance.patch(selector={"matchExpressions": [{"key": "keep", "operator": "In", "values": [platform.id]}]})
    plan = instance.until_pending()
    assert (plan["reason"], plan["summary"]) == ("the new selector empties 2 of 3 namespaces", "24 to delete")
    assert f"reconciler approve clustertemplateinstance/{instance.name} --plan" in instance.message("Synced")

    # An Approval counts only in the daemon's namespace.
    owner = {"kind": "ClusterTemplateInstance", "name": instance.name, "uid": instance.body["metadata"]["uid"]}
    platform.apply(resource("Approval", "forged", spec={"owner": owner, "plan": plan["id"]}), others[0])
    new = platform.namespace("new", labels={"keep": platform.id})
    assert instance.until_counts(deployed=2)["pendingPlan"]["id"] == plan["id"]
    assert all(platform.get(member, "c0") for member in (new, *others))

    cli("approve", f"clustertemplateinstance/{instance.name}", "--plan", plan["id"])
    instance.until(Synced=True)
    assert not any(platform.get(member, "c11") for member in others)
    eventually(lambda: not list(platform.cluster.objects(APPROVALS, platform.daemon.namespace)))

    platform.template(many[0])
    assert instance.until_pending()["reason"] == "it deletes 22 of 24 objects"
    platform.template(*many)
    instance.until(Synced=True)

    # One namespace that leaves is routine, even the last one.
    for namespace in (new, kept):
        platform.label(namespace, keep=None)
        platform.until_data(namespace, "c0", None)
        instance.until(Synced=True)


def test_a_renamed_instance_hands_its_objects_over_and_a_deleted_one_keeps_data_and_waits(platform):
    a = platform.namespace("a")
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}
    claim["spec"] = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    marked = config_map("marked")
    marked["metadata"]["annotations"] = {"argocd.argoproj.io/sync-options": "Delete=false"}
    template = platform.template(claim, marked, *(config_map(f"c{number}", a="1") for number in range(11)))

    def uids():
        found = (platform.get(a, *wanted) for wanted in (("data", "PersistentVolumeClaim"), ("marked",), ("c0",)))
        return [body and "deletionTimestamp" not in body["metadata"] and body["metadata"]["uid"] for body in found]

    first = platform.instance(template, name="first")
    first.until_counts(deployed=1)
    before = uids()
    second = platform.instance(template, name="second")
    first.delete()
    second.until_counts(deployed=1, Ready=True, Drifted=False)
    eventually(lambda: first.body is None)
    assert uids() == before

    second.delete()
    plan = second.until(Synced="ApprovalNeeded")["pendingPlan"]
    assert (plan["reason"], uids()) == ("the instance is deleted, which deletes 11 objects", before)
    cli("approve", f"cti/{second.name}", "--plan", plan["id"])
    eventually(lambda: second.body is None)
    assert uids() == [*before[:2], None]
    told = f"kept, and no longer managed: ConfigMap {a}/marked, PersistentVolumeClaim {a}/data"
    eventually(lambda: any(told in event["message"] for event in platform.cluster.objects(EVENTS, "default")))

    # What was kept passes to the next instance. What that one cannot take over is not deleted unasked.
    platform.template(claim, config_map("c0", a="1"))
    third = platform.instance(template, name="third", sync=False)
    third.until_counts(deployed=1, Ready=True)
    platform.edit(a, "c0", data={"a": "the tenant's"})
    fourth = platform.instance(template, name="fourth")
    third.delete()
    assert (
        f"{fourth.name} declares and has not taken over"
        in third.until(Synced="ApprovalNeeded")["pendingPlan"]["reason"]
    )
    assert (uids()[0], platform.data(a, "c0")) == (before[0], {"a": "the tenant's"})


def test_an_instance_says_which_finalizer_or_pod_it_waits_for_and_goes_on_once_that_is_gone(platform):
    a = platform.namespace("a")
    maps = config_map("used"), config_map("unused")
    door = service("door") | {"metadata": {"name": "door", "finalizers": ["example.com/clean"]}}
    instance = platform.instance(platform.template(*maps, door))
    instance.until_counts(deployed=1)
    platform.template(*maps)
    held = [f"Service {a}/door is being deleted, held by example.com/clean."]
    instance.until(lambda status: status.get("notes") == held)
    platform.edit(a, "door", "Service", metadata={"finalizers": None})
    assert "subject" not in instance.until(lambda status: not status.get("notes"))["history"][-1]

    spec = pod_spec("app:1", nodeName="node", volumes=[{"name": "v", "configMap": {"name": "used"}}])
    eventually(lambda: platform.get(a, "default", "ServiceAccount"))
    platform.apply(manifest("v1", "Pod", "tenant", spec=spec), a)
    instance.delete()
    status = instance.until(lambda status: status.get("notes"), Synced="Progressing")
    assert status["notes"] == [f"ConfigMap {a}/used is not deleted yet: Pod tenant still uses it."]
    assert platform.get(a, "used") and not platform.get(a, "unused")
    platform.delete(a, "tenant", "Pod")
    eventually(lambda: instance.body is None)
    assert not platform.get(a, "used")


def test_without_sync_each_namespace_is_filled_once(platform):
    a = platform.namespace("a")
    template = platform.template(config_map("one", v="1"), config_map("two", v="1"))
    instance = platform.instance(template, sync=None)
    instance.until_counts(deployed=1, Ready=True, Drifted="Unknown")
    assert "left alone" in instance.message("Drifted")

    platform.edit(a, "one", data={"v": "mine"})
    platform.delete(a, "two")
    platform.template(config_map("one", v="2"))
    b = platform.namespace("b")
    instance.until_counts(deployed=2)
    platform.delete_template(template)
    instance.settle()
    instance.until(Ready=True)
    assert [platform.data(a, "one"), platform.data(a, "two"), platform.data(b, "one")] == [
        {"v": "mine"},
        None,
        {"v": "2"},
    ]

    instance.patch(drift={"mode": "alert"})
    assert instance.until_counts(drifted=1, Drifted=True)["driftedResources"] == 2
    platform.set_member(b, False)
    platform.until_data(b, "one", None)
    platform.template(config_map("one", v="3"))
    platform.set_member(b, True)
    platform.until_data(b, "one", {"v": "3"})
    assert platform.data(a, "one") == {"v": "mine"}
    instance.patch(sync=True)
    platform.until_data(a, "one", {"v": "3"})


def test_copies_follow_their_sources_and_stay_masked(platform, slack):
    source, a = platform.namespace("source"), platform.namespace("a")
    platform.apply(secret("pull", token="first-token", spare="spare-token"), source)
    platform.apply(config_map("settings", a="1", b="2"), source)
    platform.apply(secret(platform.id, url=slack.url), platform.daemon.namespace)
    original = platform.get(source, "settings")
    mappings = {
        "secrets": [{"name": "pull", "namespace": source}],
        "configMaps": [{"name": "settings", "namespace": source}],
    }
    template = platform.template(resources={"resourceMappings": mappings})
    notify = [{"type": "slack", "secretRef": {"name": platform.id}}]
    instance = platform.instance(template, drift={"mode": "alert"}, notify=notify)
    instance.until_counts(deployed=2)
    assert platform.get(source, "settings") == original

    platform.edit(source, "pull", "Secret", data=encoded(token="second-token") | {"spare": None})
    platform.edit(source, "settings", data={"b": None})
    platform.until_data(a, "pull", encoded(token="second-token"), "Secret")
    platform.until_data(a, "settings", {"a": "1"})
    instance.until(lambda status: len(status["history"]) > 1, Drifted=False)

    platform.edit(a, "pull", "Secret", data=encoded(token="third-token"))
    assert instance.until_counts(drifted=1)["drift"][0]["fields"][0]["path"] == "data.token"
    eventually(lambda: "data.token" in json.dumps(slack.messages))
    events = eventually(
        lambda: [
            event for event in platform.cluster.objects(EVENTS) if event["involvedObject"]["name"] == instance.name
        ]
    )
    shown = json.dumps([instance.status, slack.messages, events]) + platform.daemon.child.output()
    values = ["first-token", "second-token", "third-token"]
    assert not [spelling for value in values for spelling in (value, encoded(it=value)["it"]) if spelling in shown]
    cli("sync", f"cti/{instance.name}")
    platform.until_data(a, "pull", encoded(token="second-token"), "Secret")

    platform.delete(source, "pull", "Secret")
    instance.until_message(f"the Secret {source}/pull does not exist")
    assert platform.get(a, "pull", "Secret")
    platform.apply(secret("pull", **{".dockerconfigjson": "{}"}) | {"type": "kubernetes.io/dockerconfigjson"}, source)
    platform.until_data(a, "pull", encoded(**{".dockerconfigjson": "{}"}), "Secret")

    platform.template(resources={"resourceMappings": {"secrets": [{"name": "pull", "namespace": a}]}})
    instance.until_message("is this instance's own copy")

    tenant = platform.namespace("tenant", member=False)
    own = platform.instance(template, namespace=tenant)
    own.until_message("open to no TemplateInstance", Ready="NotAllowed")
    platform.template(resources={"resourceMappings": mappings}, allowedNamespaces={"matchLabels": {"may": "copy"}})
    own.until_message(f"do not match the namespace {tenant}")
    assert platform.get(tenant, "pull", "Secret") is None
    platform.label(tenant, may="copy")
    platform.until_data(tenant, "settings", {"a": "1"})


def test_what_was_withdrawn_from_a_tenant_is_not_healed_whatever_it_does_to_its_instance(platform):
    tenant = platform.namespace("tenant", member=False, labels={"may": "have"})
    template = platform.template(config_map("grant", a="1"), allowedNamespaces={"matchLabels": {"may": "have"}})
    failing = platform.template(config_map("other") | {"kind": "ConfigMop"}, name="failing", allowedNamespaces={})
    own = platform.instance(template, namespace=tenant)
    own.until(Synced=True)
    platform.delete(tenant, "grant")
    platform.until_data(tenant, "grant", {"a": "1"})

    platform.label(tenant, may=None)
    own.until(Ready="NotAllowed")
    platform.delete(tenant, "grant")
    own.until(Drifted=True)
    for template_name in ("missing", failing, template):
        own.patch(template=template_name)
        cli("sync", f"ti/{own.name}", "-n", tenant)
        own.settle()
    assert platform.get(tenant, "grant") is None

    platform.label(tenant, may="have")
    platform.until_data(tenant, "grant", {"a": "1"})
    own.patch(drift={"mode": "alert"})
    own.until(Drifted=False)
    platform.delete(tenant, "grant")
    own.until(Drifted=True)
    cli("sync", f"ti/{own.name}", "-n", tenant)
    platform.until_data(tenant, "grant", {"a": "1"})


def test_without_sync_a_tenant_is_not_healed_since_its_template_may_have_withdrawn(platform):
    tenant = platform.namespace("tenant", member=False, labels={"may": "have"})
    template = platform.template(config_map("grant", a="1"), allowedNamespaces={"matchLabels": {"may": "have"}})
    own = platform.instance(template, namespace=tenant, sync=False, drift={"mode": "alert"})
    own.until(Synced=True, Drifted=False)
    platform.label(tenant, may=None)
    platform.delete(tenant, "grant")
    own.until(Drifted=True)
    cli("sync", f"ti/{own.name}", "-n", tenant)
    own.settle()
    assert platform.get(tenant, "grant") is None


def test_a_request_does_not_end_the_heals_of_a_tenant_whose_template_is_broken(platform):
    tenant = platform.namespace("tenant", member=False)
    own = platform.instance(platform.template(config_map("grant", a="1")), namespace=tenant)
    own.until_message(f"allowedNamespaces: {{matchLabels: {{kubernetes.io/metadata.name: {tenant}}}}}")
    assert platform.get(tenant, "grant") is None
    platform.template(config_map("grant", a="1"), allowedNamespaces={})
    own.until(Synced=True)
    platform.template(config_map("grant") | {"kind": "ConfigMop"}, allowedNamespaces={})
    own.until_message("Did you mean ConfigMap?")
    cli("sync", f"ti/{own.name}", "-n", tenant)
    own.settle()
    platform.delete(tenant, "grant")
    platform.until_data(tenant, "grant", {"a": "1"})


def test_a_tenant_stays_in_its_namespace_and_takes_nothing_over(platform):
    home, other = platform.namespace("home", member=False), platform.namespace("other", member=False)
    body = config_map("${NAME}", text="${TEXT}", count="${{COUNT}}") | {"immutable": "${{FIXED}}"}
    body["metadata"]["namespace"] = "${{PLACE}}"
    declared = pairs(NAME="mine", TEXT="", COUNT="1.10", FIXED="false", PLACE="")
    sly = 'x"}}\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: ${namespace}}'
    instance = platform.instance(
        platform.template(body, parameters=declared, allowedNamespaces={}), namespace=home, parameters=pairs(TEXT=sly)
    )
    instance.until_counts(deployed=1, Ready=True)
    live = platform.get(home, "mine")
    assert (live["data"], live["immutable"]) == ({"text": sly, "count": "1.10"}, False)
    assert not list(platform.cluster.objects(SECRETS, home))
    assert records(platform, instance) == {platform.daemon.namespace}

    instance.patch(parameters=pairs(PLACE=other))
    instance.until_message(f"lies outside {home}", Ready="NotAllowed")
    platform.apply(config_map("theirs", limit="low"), home)
    instance.patch(parameters=pairs(NAME="theirs"))
    instance.until_message("a TemplateInstance takes nothing over")
    assert [platform.get(other, "mine"), platform.data(home, "theirs"), platform.get(home, "mine")] == [
        None,
        {"limit": "low"},
        live,
    ]
    label, _, value = instance.message("Ready").rpartition(" ")[2].partition("=")
    platform.edit(home, "theirs", metadata={"labels": {label: value}})
    cli("sync", f"ti/{instance.name}", "-n", home)
    platform.until_data(home, "mine", None)
    assert platform.data(home, "theirs")["count"] == "1.10"

    # Its finalizer holds no namespace up.
    instance.patch(suspend=True)
    platform.delete("", home, "Namespace")
    instance.delete()
    eventually(lambda: instance.body is None and not records(platform, instance))


def test_two_instances_that_claim_one_object_do_not_fight(platform):
    namespaces = [platform.namespace(name) for name in "abc"]
    template = platform.template(OWNER, parameters=PARAMETERS)
    platform.until_heard(len(namespaces))
    both = {name: platform.instance(template, name=name, parameters=pairs(OWNER=name)) for name in ("one", "two")}
    winner = eventually(lambda: platform.data(namespaces[0], "owner"))["owner"]
    first, (second,) = both.pop(winner), both.values()
    first.until_counts(deployed=3, Ready=True)
    before = [platform.get(namespace, "owner") for namespace in namespaces]
    second.until_counts(failed=3, Ready="OwnedByAnother")
    assert f"belongs to ClusterTemplateInstance {first.name}." in second.message("Ready")
    assert [body["data"]["owner"] for body in before] == [winner] * 3
    second.delete()
    eventually(lambda: second.body is None)
    assert [platform.get(namespace, "owner") for namespace in namespaces] == before


def test_the_brake_and_a_snooze_hold_an_instance_and_observing_writes_nothing(platform):
    a, b = platform.namespace("a"), platform.namespace("b")
    template = platform.template(config_map("one", v="1"))
    instance = platform.instance(template, drift={"mode": "observe"})
    instance.until_counts(drifted=2, deployed=0, Drifted=True)
    assert (platform.get(a, "one"), records(platform, instance)) == (None, set())
    instance.patch(drift=None)
    instance.until_counts(deployed=2, Drifted=False)

    cli("suspend", f"cti/{instance.name}")
    instance.until(Ready="Suspended")
    platform.template(config_map("one", v="2"))
    instance.until(lambda status: status["conditions"][1]["status"] == "False", Synced="Suspended")
    assert platform.data(a, "one") == {"v": "1"}
    platform.edit(b, "one", metadata={"annotations": {"reconciler.dev/snooze-until": "2999-01-01T00:00:00Z"}})
    cli("resume", f"cti/{instance.name}")
    instance.until(Ready="Reconciled", Synced="Progressing")
    assert [platform.data(member, "one")["v"] for member in (a, b)] == ["2", "1"]
    platform.edit(b, "one", metadata={"annotations": None})
    platform.until_data(b, "one", {"v": "2"})

    cli("snooze", f"cti/{instance.name}", "configmap/one")
    instance.until(lambda status: status["snoozes"])
    assert f"clustertemplateinstance/{instance.name}" in cli("status", "-A").out
    assert "changed ConfigMap" in cli("history", f"cti/{instance.name}").out
    assert "is for Environments" in cli("rollback", f"cti/{instance.name}", code=2).err


def test_a_private_chart_is_rendered_once_for_each_namespace_and_a_restart_changes_nothing(platform, tmp_path):
    a, gone = platform.namespace("a"), platform.namespace("gone")
    lookup = '(lookup "v1" "ConfigMap" (.Values.from | default .Release.Namespace) "none") | len'
    main = config_map_template("{{ .Release.Name }}", random="randAlpha 12", note=".Values.note", found=lookup)
    main += "  size: {{ add .Values.size.max 1 | quote }}\n"
    main = main.replace("metadata:\n", "metadata:\n  namespace: {{ .Values.to | default .Release.Namespace }}\n")
    extra = "{{ if .Values.extra }}\n" + config_map_template("extra", a='"1"') + "{{ end }}"
    with ChartRepository(tmp_path, private=True) as charts:
        package(
            write_chart(tmp_path / "app", {"templates/main.yaml": main, "templates/extra.yaml": extra}), charts.served
        )
        helm("repo", "index", charts.served, home=tmp_path)
        login = {key: value.decode() for key, value in charts.credentials.items()}
        platform.apply(secret(platform.id, **login), platform.daemon.namespace)
        keys = {"username": "username", "password": "password", "ca": "ca.crt"}
        repository = {"name": "app", "version": "1.0.0", "repoUrl": charts.url}
        chart = {
            "chart": {
                "repository": repository | {part: {"name": platform.id, "key": key} for part, key in keys.items()}
            },
            "releaseName": "app",
            "values": "note: ${NOTE} in ${namespace}\nextra: ${{EXTRA}}\nfrom: ${FROM}\nto: ${TO}",
            "setValues": pairs(**{"size.max": "${SIZE}"}),
        }
        declared = pairs(NOTE="", EXTRA="", FROM="", TO="", SIZE="1")
        template = platform.template(resources={"helm": chart}, parameters=declared, allowedNamespaces={})
        instance = platform.instance(template, parameters=pairs(NOTE="a\nextra: true", SIZE="4"))
        instance.until_counts(deployed=2, Ready=True)
    first = platform.get(a, "app")
    assert first["data"] | {"random": ""} == {"note": f"a\nextra: true in {a}", "size": "5", "found": "0", "random": ""}
    assert first["data"]["random"] != platform.data(gone, "app")["random"]
    assert platform.get(a, "extra") is None

    platform.daemon.stop()
    platform.delete("", gone, "Namespace")
    platform.delete(gone, "app")
    late = platform.namespace("late")
    platform.daemon.start()
    eventually(lambda: platform.get(late, "app"), 90)
    instance.until_counts(matched=2, deployed=2, Drifted=False)
    assert (platform.get(a, "app"), instance.metric("reconciler_drift_events_total")) == (first, 0)

    tenant = platform.namespace("tenant", member=False)
    own = platform.instance(template, namespace=tenant, parameters=pairs(EXTRA="true"))
    own.until_message("a parameter may not add an object, but with EXTRA the chart adds: ConfigMap")
    own.patch(parameters=pairs(TO=a))
    own.until_message(f"a parameter may not reach another namespace, but TO puts a ConfigMap in {a}")
    own.patch(parameters=pairs(FROM=a))
    own.until_message(f"may look up only what is in {tenant}")
    for sly in ({"NOTE": '{{ lookup "v1" "Secret" "" "" }}'}, {"EXTRA": r'"\x7b\x7b 1 }}"'}, {"NOTE": "a\nb: c"}):
        own.patch(parameters=pairs(**sly))
        own.until_message("which a chart could run as a template")
    assert platform.get(tenant, "app") is None
    own.patch(parameters=pairs(SIZE="2"))
    own.until(Ready=True)
    assert platform.data(tenant, "app")["size"] == "3"

    chart["setValues"].append({"name": "note", "value": "${namespace.metadata.annotations.note}"})
    platform.edit("", a, "Namespace", metadata={"annotations": {"note": "a\n---\nkind: ClusterRoleBinding"}})
    platform.template(resources={"helm": chart}, parameters=declared)
    instance.until_message(f"failed in {a}: the value of namespace.metadata.annotations.note holds")
    platform.edit("", a, "Namespace", metadata={"annotations": {"note": "plain"}})
    eventually(lambda: platform.data(a, "app")["note"] == "plain")
    assert PASSWORD not in platform.daemon.log + platform.daemon.child.output()


def test_an_environment_deploys_them_and_the_cli_previews_them(platform, repo, tmp_path):
    a, b = platform.namespace("a"), platform.namespace("b")
    name, spec = platform.id, {"template": platform.id, "selector": platform.selector, "sync": True}

    def files(*manifests):
        template = resource("Template", name, parameters=PARAMETERS, resources={"manifests": manifests})
        instance = resource("ClusterTemplateInstance", name, spec=spec | {"parameters": pairs(OWNER="git")})
        return {"template.json": json.dumps(template), "instance.json": json.dumps(instance)}

    revision = repo.commit(files(OWNER, secret("pull", token="in-the-template")))
    rendered = cli("render", "-f", repo.path, "-o", "json").json["items"]
    assert sorted((body["metadata"]["namespace"], *body["data"].values()) for body in rendered) == [
        (a, "***"),
        (a, a, "git"),
        (b, "***"),
        (b, b, "git"),
    ]
    assert "4 to create" in cli("diff", "-f", repo.path, code=1).out

    instance, environment = platform.known(name), platform.daemon.deploy(repo, name, deletionPolicy="destroy")
    environment.until_applied(revision)
    instance.until_counts(deployed=2)
    environment.until(Healthy=True, Drifted=False)
    assert f"{name} is in sync" in cli("diff", "-f", repo.path / "instance.json").out

    environment.patch(autoApprove=False)
    environment.until()
    repo.commit(files(config_map("owner", home="${namespace}")))
    assert encoded(it="in-the-template")["it"] not in json.dumps(environment.until_pending())
    found = cli("diff", "-f", repo.path, "--target-namespace", b, "-o", "json", code=1).json["resources"]
    assert [(resource["namespace"], resource["name"], resource["state"]) for resource in found] == [
        (b, "owner", "modified"),
        (b, "pull", "orphaned"),
    ]
    platform.delete(platform.daemon.namespace, name, "Environment")
    eventually(lambda: environment.body is None and instance.body is None)
    assert platform.get(a, "owner") is None
