import pytest

from reconciler.errors import InvalidInputError, RenderError
from reconciler.render.helm import prepare_chart
from tests.support.chart_servers import LOGIN, oci_registry
from tests.support.charts import chart_request, data_of, write_chart


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    with oci_registry(tmp_path_factory.mktemp("public")) as registry:
        registry.publish("db", "15.1.0", "15.2.0+build.7", "16.0.0")
        yield registry


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    with oci_registry(tmp_path_factory.mktemp("private"), private=True) as registry:
        registry.publish("db", "15.1.0")
        yield registry


def pulling(root, registry, credentials=None, **settings):
    helm = {"repo": registry.url, "chart": "db", "plainHttp": True, **settings}
    return chart_request(root, ".", helm, chart_credentials=credentials or {})


@pytest.mark.parametrize(
    ("wanted", "found"), [("15.1.0", "15.1.0"), ("15.x", "15.2.0+build.7"), ("15.2.0+build.7",) * 2, (None, "16.0.0")]
)
def test_a_version_or_range_picks_a_tag(tmp_path, public, wanted, found):
    assert data_of(pulling(tmp_path, public, version=wanted), "db") == {"version": found}


@pytest.mark.parametrize("settings", [{"version": "17.x"}, {"version": "17.0.0"}, {"chart": "other"}])
def test_a_missing_chart_or_version_is_named(tmp_path, public, settings):
    with pytest.raises(RenderError, match=r"^chart .* in oci://.*: the repository has no such chart or version$"):
        prepare_chart(pulling(tmp_path, public, **settings))


def test_a_registry_without_tls_needs_plain_http(tmp_path, public):
    with pytest.raises(InvalidInputError, match=r"Set helm\.plainHttp"):
        prepare_chart(pulling(tmp_path, public, plainHttp=False))


def test_a_private_chart_is_only_for_those_with_the_login_even_once_cached(tmp_path, private):
    assert data_of(pulling(tmp_path, private, LOGIN, version="15.1.0"), "db") == {"version": "15.1.0"}
    with pytest.raises(RenderError, match="wants credentials"):
        prepare_chart(pulling(tmp_path, private, version="15.1.0"))
    with pytest.raises(RenderError, match=r"refused the credentials in helm\.secretRef"):
        prepare_chart(pulling(tmp_path, private, {**LOGIN, "password": b"a-wrong-guess"}, version="15.1.0"))


def test_a_dependency_comes_from_a_private_registry(tmp_path, private):
    write_chart(tmp_path / "app", dependencies=[{"name": "db", "version": "15.x", "repository": private.url}])
    request = chart_request(tmp_path, helm={"plainHttp": True}, chart_credentials=LOGIN | {"url": private.url.encode()})
    assert data_of(request, "db") == {"version": "15.1.0"}
