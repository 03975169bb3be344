"""GitHub, hosted or Enterprise Server."""

from reconciler.api.objects import Json, dig
from reconciler.git_hosts.client import GitHostError
from reconciler.git_hosts.host import Comment, GitHost, PullRequest, Status

# GitHub allows 500, and counts what the token's user does in a browser too.
_WRITES_AN_HOUR = 450


class GitHub(GitHost):
    TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")

    @staticmethod
    def default_api_url(scheme: str, host: str) -> str:
        if host in ("github.com", "www.github.com", "ssh.github.com"):
            return "https://api.github.com"
        return f"https://api.{host}" if host.endswith(".ghe.com") else f"{scheme}://{host}/api/v3"

    def account(self) -> int:
        try:
            return self.client.get("/user", lambda user: int(user["id"]), since=0)
        except GitHostError as error:
            if error.code != 403:
                raise
        # An app's token is no user, and only GraphQL names its bot.
        url, query = f"{self.client.url.removesuffix('/v3')}/graphql", {"query": "{ viewer { databaseId } }"}
        return self.client.post(url, query, lambda answer: int(answer["data"]["viewer"]["databaseId"]))

    def default_branch(self) -> str:
        return self.client.get(self._path, lambda repository: str(repository["default_branch"]), self.since)

    def open_pull_requests(self) -> list[PullRequest]:
        return self.client.all(f"{self._path}/pulls?state=open&direction=asc", _pull_request, self.since)

    def open_pull_request(self, branch: str, target: str, title: str, body: str) -> str:
        asked = {"head": branch, "base": target, "title": title, "body": body}
        return self.client.post(f"{self.client.url}{self._path}/pulls", asked, lambda pull: str(pull["html_url"]))

    def comments(self, pull: PullRequest, since: float) -> list[Comment]:
        path = f"{self._path}/issues/{pull.number}/comments"
        return self.client.all(
            path, lambda comment: Comment.of(comment["id"], dig(comment, "user", "id"), comment["body"]), since
        )

    def write_comment(self, pull: PullRequest, body: str, replacing: Comment | None) -> None:
        if replacing:
            self._write("PATCH", f"{self._path}/issues/comments/{replacing.id}", {"body": body})
        else:
            self._write("POST", f"{self._path}/issues/{pull.number}/comments", {"body": body})

    def set_status(self, pull: PullRequest, status: Status) -> bool:
        state = "failure" if status.failed else "success"
        body = {"state": state, "context": status.name, "description": status.description}
        self._write("POST", f"{self._path}/statuses/{pull.head}", body)
        return True

    def _write(self, method: str, path: str, body: Json) -> None:
        self.client.write(method, path, body, an_hour=_WRITES_AN_HOUR)

    @property
    def _path(self) -> str:
        return f"/repos/{self.project}"


def _pull_request(item: Json) -> PullRequest:
    head, base = item["head"], item["base"]
    # The repository of a fork that was deleted is null.
    from_fork = dig(head, "repo", "id") != base["repo"]["id"]
    url = str(item.get("html_url", ""))
    return PullRequest(int(item["number"]), head["sha"], str(head["ref"]), str(base["ref"]), from_fork, url)
