"""Downloads, against a server on loopback that stands in for the publisher."""

import gzip
import hashlib
import io
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fedsiege.core.errors import InputError
from fedsiege.datasets import download
from fedsiege.datasets.cache import is_cached, matches
from fedsiege.datasets.catalogue import CATALOGUE, Download, Entry
from tests.datasets.contents import contents, load

RATINGS = b"1\t10\t5\t881250949\n1\t20\t3\t881250950\n1\t30\t3\t881250900\n"
EXPECTED = {"1": ({"10", "30"}, "20")}


def md5(data):
    return "md5:" + hashlib.md5(data).hexdigest()


def archive(name, members):
    out = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(out, "w") as zipped:
            for path, content in members.items():
                zipped.writestr(path, content)
    else:
        with tarfile.open(fileobj=out, mode="w:gz") as tar:
            link = tarfile.TarInfo("u.data")
            link.type, link.linkname = tarfile.SYMTYPE, "../../linked"
            tar.addfile(link)
            for path, content in members.items():
                member = tarfile.TarInfo(path)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return out.getvalue()


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.published)))
        self.end_headers()
        self.wfile.write(self.server.damage(self.server.published))

    def log_message(self, *_):
        pass


@pytest.fixture
def publish(monkeypatch):
    """Serve a file as the data set `toy`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:

        def serve(name="toy.zip", content=None):
            server.published = content or archive(name, {"toy/u.data": RATINGS})
            server.requests, server.status, server.damage = 0, 200, bytes
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            files = (Download(url, md5(server.published), {"u.data": md5(RATINGS)}, "toy/"),)
            monkeypatch.setitem(CATALOGUE, "toy", Entry("interactions", "", files))
            return server

        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield serve
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.zip", None),
        ("a.tar.gz", None),
        ("u.data", RATINGS),
        ("u.data.gz", gzip.compress(RATINGS)),
    ],
    ids=["zip", "tar", "plain", "gzip"],
)
def test_a_set_is_fetched_once_however_many_ask(publish, name, content):
    server = publish(name, content)
    assert not is_cached("toy")
    with ThreadPoolExecutor(3) as pool:
        assert list(map(contents, pool.map(load, ["toy"] * 3))) == [EXPECTED] * 3
    assert is_cached("toy") and server.requests == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"damage": lambda data: data[:-9]}, "could not be downloaded"),
        ({"damage": lambda data: data[::-1]}, "wrong checksum"),
        ({"status": 404}, "HTTP 404"),
    ],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(publish, cache, fault, cause):
    server = publish()
    vars(server).update(fault)
    with pytest.raises(InputError, match=cause) as refusal:
        load("toy")
    assert f"/toy.zip (or, unpacked, u.data) in {cache / 'toy'}" in str(refusal.value)
    assert {path.name for path in (cache / "toy").iterdir()} <= {".lock"}
    publish()
    assert contents(load("toy")) == EXPECTED


def test_an_endless_download_is_cut_off(publish, monkeypatch):
    publish()
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 50)
    with pytest.raises(InputError, match="the server sent more than"):
        load("toy")


@pytest.mark.parametrize("name", ["toy.zip", "u.data", "toy/u.data"])
def test_files_put_there_by_hand_need_no_network(publish, saved, name):
    server = publish()
    saved(server.published if name == "toy.zip" else RATINGS, f"cache/toy/{name}")
    assert contents(load("toy")) == EXPECTED and server.requests == 0


def test_a_damaged_file_in_the_cache_is_never_used_and_never_lost(publish, saved):
    server = publish()
    shorter = b"".join(RATINGS.splitlines(keepends=True)[:2])
    path = saved(shorter, "cache/toy/u.data")
    server.status = 503
    with pytest.raises(InputError, match=r"u\.data is damaged or not the published file"):
        load("toy")
    server.status = 200
    assert contents(load("toy")) == EXPECTED
    assert path.with_name("u.data.rejected").read_bytes() == shorter


@pytest.mark.parametrize("name", ["toy.zip", "toy.tar.gz"])
def test_an_archive_cannot_write_outside_the_cache(publish, tmp_path, name):
    strays = "../../u.data", "toy/u.data/../../../../escaped", str(tmp_path / "absolute")
    members = {"toy/u.data": RATINGS} | dict.fromkeys(strays, b"x")
    publish(name, archive(name, members))
    assert contents(load("toy")) == EXPECTED
    written = {path for path in tmp_path.rglob("*") if not path.is_dir() and path.name != ".lock"}
    assert written == {tmp_path / "cache/toy/u.data"}


def test_a_cache_that_cannot_be_made_is_named(publish, saved):
    publish()
    saved("", "cache")
    with pytest.raises(InputError, match="set FEDSIEGE_DATA to another folder"):
        load("toy")


def test_git_checksums_are_blob_ids():
    assert matches(b"hello\n", "git:ce013625030ba8dba906f756967f9e9ca394464a")


@pytest.mark.parametrize(
    ("name", "folder"),
    [(name, name) for name in ("ml-100k", "ml-100k-split", "ml-1m-split", "lastfm")]
    + [("steam", "steam-split")],
)
def test_the_real_files_pass_their_checks(shared, cache, name, folder):
    cache.mkdir()
    (cache / name).symlink_to(shared / "data" / folder)
    assert is_cached(name)


def test_a_damaged_archive_in_the_cache_is_fetched_again(publish, saved, monkeypatch):
    server = publish()
    monkeypatch.setitem(CATALOGUE, "toy", replace(CATALOGUE["toy"], elsewhere="toy-split"))
    saved(archive("toy.zip", {"toy/u.data": RATINGS[:-1]}), "cache/toy/toy.zip")
    server.status = 503
    with pytest.raises(InputError, match=r"toy\.zip is damaged.*; toy-split has the same ratings"):
        load("toy")
    server.status = 200
    assert contents(load("toy")) == EXPECTED


def test_the_cache_may_be_a_relative_path(publish, tmp_path, monkeypatch, capfd):
    publish()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDSIEGE_DATA", "~data")
    assert contents(load("toy")) == EXPECTED
    assert (tmp_path / "~data/toy/u.data").is_file() and not any(capfd.readouterr())


def test_every_published_file_has_a_checksum_that_can_be_computed():
    downloads = [part for entry in CATALOGUE.values() for part in entry.downloads]
    assert downloads and not any(matches(b"", part.checksum) for part in downloads)
