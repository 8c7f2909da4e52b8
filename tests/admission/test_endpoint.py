"""Reading remote URLs, and keeping their secrets."""

import base64
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchworker.admission import Endpoint, redact
from branchworker.events.errors import InvalidInput

SECRET = "hunter2-s3cret"


@pytest.mark.parametrize(
    ("canonical", "host", "spellings"),
    [
        (
            "https://example.com/Team/site",
            "example.com:443",
            [
                "https://example.com/Team/site.git",
                "HTTPS://Example.COM:443/Team/site/",
                f"https://ada:{SECRET}@example.com/Team/site.git/",
            ],
        ),
        (
            "ssh://git@example.com/team/site",
            "example.com:22",
            [
                "git@Example.com:team/site.git",
                "ssh://git@example.com:22/team/site",
                "git+ssh://git@example.com/~/team/site.git",
            ],
        ),
        ("http://[::1]:8080/site", "[::1]:8080", ["http://[::1]:8080/site.git"]),
    ],
)
def test_spellings_of_one_repository_agree(canonical, host, spellings):
    endpoints = [Endpoint.parse(url) for url in spellings]
    assert {(it.canonical, it.host, it.is_local) for it in endpoints} == {(canonical, host, False)}


def test_spellings_of_a_local_repository_agree(home, monkeypatch):
    path = home / "my site.git"
    path.mkdir()
    (home / "link").symlink_to(path)
    monkeypatch.chdir(home)
    spellings = [path, "~/my site.git/", "./my site.git", "link", path.as_uri()]
    assert {Endpoint.parse(url).canonical for url in spellings} == {str(path.resolve())}
    assert Endpoint.parse("~/my site.git").url == str(path)
    assert Endpoint.parse("my site").canonical != Endpoint.parse("my site.git").canonical
    assert Endpoint.parse(path).is_local


def test_equal_means_the_same_url_and_credentials():
    url = "https://example.com/site.git"
    logins = [{}, {"token": "one-token"}, {"token": "two-token"}, {"token_env": "ONE"}]
    assert len({Endpoint.parse(url, **login) for login in logins * 2}) == len(logins)


@pytest.mark.parametrize(
    ("user_info", "login"),
    [(f"ada:{SECRET}@", {}), (f"{SECRET}@", {}), ("", {"token": SECRET})],
)
def test_an_inline_secret_is_taken_out_and_hidden(user_info, login):
    endpoint = Endpoint.parse(f"https://{user_info}example.com/site.git", **login)
    assert endpoint.url == "https://example.com/site.git"
    assert endpoint.has_inline_secret
    assert SECRET not in repr(endpoint)


def test_saying_where_a_secret_is_holds_none():
    assert not Endpoint.parse("https://ada@example.com/a", token_env="TOKEN").has_inline_secret
    assert not Endpoint.parse("git@example.com:a", ssh_key="~/key").has_inline_secret


@pytest.mark.parametrize(
    ("url", "login", "complaint"),
    [
        (" ", {}, "empty"),
        ("--upload-pack=x", {}, "option"),
        ("https://example.com/a\nb", {}, "control"),
        ("ext::true", {}, "helpers"),
        (f"htps://ada:{SECRET}@example.com/a", {}, "unknown scheme"),
        ("https:/example.com/a", {}, "two slashes"),
        (f"https://ada:{SECRET}@/a", {}, "host"),
        ("ssh://-oOption/a", {}, "host"),
        ("https://example.com:99999/a", {}, "port"),
        (f"https://ada:{SECRET}/x@example.com/a", {}, "percent-encoded"),
        (f"https://example.com/a?token={SECRET}", {}, "percent-encode"),
        (f"ssh://ada:{SECRET}@example.com/a", {}, "password"),
        (f"ada:{SECRET}@example.com/a", {}, "no scheme"),
        ("example.com:", {}, "repository"),
        ("file://relative/a", {}, "absolute"),
        ("https://example.com/a", {"token": SECRET, "token_env": "TOKEN"}, "only one"),
        ("https://example.com/a", {"token": " "}, "empty"),
        ("https://example.com/a", {"token_env": SECRET}, "name of"),
        ("https://example.com/a", {"ssh_key": "key"}, "ssh remote"),
        ("git@example.com:a", {"token": SECRET}, "https://"),
    ],
)
def test_a_bad_remote_gets_one_line_without_its_secret(url, login, complaint):
    with pytest.raises(InvalidInput, match=complaint) as caught:
        Endpoint.parse(url, **login)
    assert "\n" not in str(caught.value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


URL_PIECES = ["https://", "ssh://", "file://", "a", "~", *"@:/[]%-.#", "%00", "\u2100"]


@given(st.lists(st.sampled_from(URL_PIECES), max_size=8).map("".join))
def test_any_text_is_refused_or_parsed_for_good(text):
    try:
        endpoint = Endpoint.parse(text)
    except InvalidInput:
        return
    assert Endpoint.parse(endpoint.url).canonical == endpoint.canonical


def test_a_secret_is_masked_in_each_encoding():
    password = "p@ss/w0rd+x"
    encoded = quote(password, safe="")
    Endpoint.parse(f"https://ada:{encoded}@example.com/a").credentials()
    header = base64.b64encode(f"ada:{password}".encode()).decode()
    assert redact(f"{password} {encoded} Basic {header}") == "*** *** Basic ***"


def test_user_info_is_masked_except_for_an_ssh_login():
    text = "https://a:b@c@one/x http://unseen@two ssh://git@three/x ssh://a:b@four ada@example.com"
    assert redact(text) == (
        "https://***@one/x http://***@two ssh://git@three/x ssh://***@four ada@example.com"
    )
