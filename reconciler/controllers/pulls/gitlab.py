"""GitLab, hosted or self-managed."""

from reconciler.api.objects import Json, dig
from reconciler.controllers.pulls.host import Comment, GitHost, PullRequest, Status


class GitLab(GitHost):
    @staticmethod
    def default_api_url(scheme: str, host: str) -> str:
        return f"{scheme}://{'gitlab.com' if host == 'altssh.gitlab.com' else host}/api/v4"

    def account(self) -> int:
        return self.client.get("/user", lambda user: int(user["id"]), since=0)

    def default_branch(self) -> str:
        return self.client.get(self._path, lambda project: str(project["default_branch"]), self.since)

    def open_pull_requests(self) -> list[PullRequest]:
        listed = self.client.all(f"{self._path}/merge_requests?state=opened&sort=asc", _pull_request, self.since)
        return [pull for pull in listed if pull]

    def comments(self, pull: PullRequest, since: float) -> list[Comment]:
        path = f"{self._notes(pull)}?sort=asc"
        return self.client.all(path, lambda one: Comment.of(one["id"], dig(one, "author", "id"), one["body"]), since)

    def write_comment(self, pull: PullRequest, body: str, replacing: Comment | None) -> None:
        if replacing:
            self.client.write("PUT", f"{self._notes(pull)}/{replacing.id}", {"body": body})
        else:
            self.client.write("POST", self._notes(pull), {"body": body})

    def set_status(self, pull: PullRequest, status: Status) -> None:
        # A fork's branch may be called main, and its status must not show on ours.
        ref = f"refs/merge-requests/{pull.number}/head" if pull.from_fork else pull.branch
        state = "failed" if status.failed else "success"
        body = {"state": state, "name": status.name, "description": status.description, "ref": ref}
        self.client.write("POST", f"{self._path}/statuses/{pull.head}", body)

    @property
    def _path(self) -> str:
        return f"/projects/{self.project.replace('/', '%2F')}"

    def _notes(self, pull: PullRequest) -> str:
        return f"{self._path}/merge_requests/{pull.number}/notes"


def _pull_request(item: Json) -> PullRequest | None:
    if not item["sha"]:  # Its branch has no commit yet.
        return None
    from_fork = item["source_project_id"] != item["target_project_id"]
    return PullRequest(int(item["iid"]), item["sha"], str(item["source_branch"]), str(item["target_branch"]), from_fork)
