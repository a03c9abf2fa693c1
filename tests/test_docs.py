"""The README and docs are run, not trusted.

A page's `python` and `sh` blocks run in order in one empty folder. A block that starts with
`# file: NAME` is saved instead. An `output` block shows lines that the last block printed.
Commands in `console` blocks are parsed only.
"""

import ast
import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote

import click
import pytest
from click.testing import CliRunner

import fedsiege
import fedsiege.testing
from fedsiege.cli import main
from fedsiege.core.errors import InputError
from fedsiege.experiments.config import CONFIGS
from fedsiege.protocol.catalogues import ATTACKS, DEFENSES

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
NEEDS_A_SHELL = re.compile(r"[|&;<>$`*~]")
NUMBER = re.compile(r"(?<![\w@])\d+(\.\d+)?")
FRACTION = re.compile(r"\b[01]\.\d{3,}")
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
                print(result.output)
                continue
        shell = ["bash", "-e", "-o", "pipefail", "-c", command]
        print(subprocess.check_output(shell, encoding="utf-8", timeout=600))


def agrees(shown, printed):
    """`...` stands for any text. Processors round differently, so fractions need only be near."""
    shape, actual = (
        re.sub("─+", "─", NUMBER.sub("0", " ".join(line.split()))) for line in (shown, printed)
    )
    fractions = ([*map(float, FRACTION.findall(line))] for line in (shown, printed))
    return re.fullmatch(".*".join(map(re.escape, shape.split("..."))), actual) and all(
        abs(one - other) < 0.05 for one, other in zip(*fractions, strict=False)
    )


def check_output(shown, printed):
    rest = iter(lines(printed))
    for line in lines(shown):
        if line != "...":
            assert any(agrees(line, each) for each in rest), f"{line!r} is not in:\n{printed}"


def run_page(page):
    namespace, printed = {"__name__": "__main__"}, StringIO()
    for number, (language, code) in enumerate(blocks(page), 1):
        if saved := re.match(r"# file: (\S+)\n", code):
            Path(saved[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(saved[1]).write_text(code, "utf-8")
        elif language == "python":
            with redirect_stdout(printed := StringIO()):
                exec(compile(code, f"<{page.name}, block {number}>", "exec"), namespace)
        elif language in ("sh", "bash"):
            with redirect_stdout(printed := StringIO()):
                run_shell(code)
        elif language == "output":
            check_output(code, printed.getvalue())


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
    "block",
    [
        "python\nassert False",
        "sh\nfedsiege rec --rounds 0",
        "sh\ntrue\nfalse | cat",
        "sh\necho hits 0.5\n```\n```output\nmisses 0.5",
        "sh\necho hits 0.500\n```\n```output\nhits 0.700",
        "python\nprint('a\\nb')\n```\n```output\nb\na",
    ],
)
def test_wrong_code_or_links_would_be_caught(block, empty_offline_folder):
    page = Path("page.md")
    page.write_text(f"# A `b`\n[ok](#a-b) [no](#c) [no](gone.md)\n```{block}\n```\n")
    assert list(broken_links(page)) == ["#c", "gone.md"]
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        run_page(page)


def test_the_guide_stays_short():
    pages = [ROOT / "docs" / "index.md", *ROOT.glob("docs/guide/*.md")]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) < 10_000


# What plug-ins call the objects that they are handed, and those objects' classes.
HANDED = {
    "context": "Context|AttackContext",
    "members": "Members|Updates",
    "client": "Client",
    "facts": "ImageFacts",
    "history": "History",
    "result": "Result",
}


def names_used(code):
    """A pattern for the reference's entry of each of our names that this code uses."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.ImportFrom(module=str(module)) if module.startswith("fedsiege"):
                yield from (alias.name for alias in node.names)
            case ast.Attribute(value=ast.Name(id="fedsiege")):
                yield node.attr
            case ast.Attribute(value=ast.Name(id=owner) | ast.Attribute(attr=owner)):
                if owner in HANDED and "flwr" not in code:
                    yield rf"({HANDED[owner]})\.{node.attr}"


def test_the_site_builds_offline_and_its_reference_is_complete(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0 and "warning" not in built.stderr.lower(), built.stderr

    loads = re.compile(r"""(src=|<link[^>]*href=|url\(|@import )["']?(https?:)?//""")
    for path in [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]:
        assert not loads.search(path.read_text("utf-8")), f"{path.name} needs another host"

    reference = {path.stem: path.read_text("utf-8") for path in tmp_path.glob("reference/*.html")}
    for command in main.list_commands(click.Context(main)):
        assert f'id="fedsiege-{command}' in reference["commands"]
    for option in {name for config in CONFIGS.values() for name in config.model_fields}:
        assert f"<td><code>--{option.replace('_', '-')}</code>" in reference["options"]

    # Only what has a docstring gets an entry.
    entries = " ".join(
        re.findall(r'id="fedsiege[\w.]+"', reference["api"] + reference["plugin-api"])
    )
    programs = [path.read_text("utf-8") for path in ROOT.glob("examples/own_*.py")]
    for page in ROOT.glob("docs/**/*.md"):
        programs += [code for language, code in blocks(page) if language == "python"]
    used = {name for code in programs for name in names_used(code)}
    assert r"(Context|AttackContext)\.all_send" in used
    wanted = {*fedsiege.__all__, *fedsiege.testing.__all__, *used}
    assert sorted(name for name in wanted if not re.search(rf'\.{name}"', entries)) == []
