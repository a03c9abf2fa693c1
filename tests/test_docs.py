"""The README and docs are run, not trusted.

A page's `python` and `sh` blocks run in order in one empty folder. A block that starts with
`# file: NAME` is saved instead. Commands in `console` blocks are parsed only.
"""

import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote

import click
import pytest
from click.testing import CliRunner

from fedsiege.cli import main
from fedsiege.core.errors import InputError
from fedsiege.protocol.catalogues import ATTACKS, DEFENSES

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
NEEDS_A_SHELL = re.compile(r"[|&;<>$`*~]")
SPANS_LINES = re.compile(r"<<|^\s*(cd|export|for|if|while) ", re.MULTILINE)

each_page = pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)


def blocks(page):
    return [(language, dedent(code)) for language, code in FENCE.findall(page.read_text("utf-8"))]


def lines(code):
    return [line.strip() for line in code.replace("\\\n", " ").splitlines() if line.strip()]


def run_shell(code):
    """In this process where a line is one plain `fedsiege` command, which saves its start-up."""
    for command in [code] if SPANS_LINES.search(code) else lines(code):
        if command.startswith("fedsiege ") and "\n" not in command:
            words = shlex.split(command, comments=True)
            if not NEEDS_A_SHELL.search(" ".join(words)):
                result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
                assert result.exit_code == 0, f"{command}\n{result.output}"
                continue
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", command], check=True, timeout=600)


def run_page(page):
    namespace = {"__name__": "__main__"}
    for number, (language, code) in enumerate(blocks(page), 1):
        if saved := re.match(r"# file: (\S+)\n", code):
            Path(saved[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(saved[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(compile(code, f"<{page.name}, block {number}>", "exec"), namespace)
        elif language in ("sh", "bash"):
            run_shell(code)


@pytest.fixture
def empty_offline_folder(tmp_path, monkeypatch):
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost"), f"the docs must run offline, and need {host}"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("FEDSIEGE_DATA", str(tmp_path / ".data"))


@each_page
def test_code_runs(page, empty_offline_folder):
    run_page(page)


def parse(command):
    """Raise if a `fedsiege` command in this line has a wrong subcommand, option or method."""
    found = re.search(r"(?:^|[;&|] |=\S+ |-m |bin/)fedsiege ([a-z].*)", command)
    if not found:
        return
    reader = shlex.shlex(found[1], posix=True, punctuation_chars=True)
    reader.whitespace_split = True
    name, *words = reader
    end = next((k for k, word in enumerate(words) if word[:1] in tuple("|&;<>")), len(words))
    subcommand = main.get_command(click.Context(main), name)
    if isinstance(subcommand, click.Group) and words[0] != "--help":
        subcommand = subcommand.get_command(click.Context(subcommand), words.pop(0))
        end -= 1
    given, extra, _ = subcommand.make_parser(click.Context(subcommand)).parse_args(words[:end])
    assert not extra, f"{command} has arguments left over: {extra}"
    for option, catalogue in {"attack": ATTACKS, "defense": DEFENSES}.items():
        values = given.get(option, [])
        for text in values if isinstance(values, list) else [values]:
            # Files, placeholders and shell variables stand for what only the reader has.
            if text != "none" and not re.search(r"\.py|\$|^[A-Z]", text):
                catalogue.build_chain(text)


@each_page
def test_commands_that_are_only_shown_parse(page):
    for language, code in blocks(page):
        for line in lines(code) if language == "console" else []:
            if line.startswith("$ "):
                parse(line.removeprefix("$ "))


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if re.match(r"\w+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists():
            yield link
        elif anchor and target.suffix == ".md":
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            if anchor not in {
                re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings
            }:
                yield link


@each_page
def test_links_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize(
    "command",
    [
        "fedsiege recc",
        "A=1 fedsiege rec --round 3",
        "python -m fedsiege rec stray > log",
        "cd x && fedsiege image --defense nnm+mediam",
    ],
)
def test_a_wrong_command_would_be_caught(command):
    with pytest.raises((InputError, click.UsageError, AssertionError)):
        parse(command)


@pytest.mark.parametrize(
    "block", ["python\nassert False", "sh\nfedsiege rec --rounds 0", "sh\ntrue\nfalse | cat"]
)
def test_wrong_code_or_links_would_be_caught(block, empty_offline_folder):
    page = Path("page.md")
    page.write_text(f"# A `b`\n[ok](#a-b) [no](#c) [no](gone.md)\n```{block}\n```\n")
    assert list(broken_links(page)) == ["#c", "gone.md"]
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        run_page(page)
