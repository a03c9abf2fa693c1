"""MkDocs hooks that copy in each file that a page links to outside docs/, such as an example.

So one relative link works both on a git host and in the site.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
RELATIVE_LINK = re.compile(r"(?<=\]\()[^)\s#:]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> None:
    def relink(text: str, source: Path) -> str:
        def moved(link: re.Match[str]) -> str:
            target = (source.parent / link[0]).resolve()
            if not (target.exists() and target.is_relative_to(ROOT)):
                return link[0]  # MkDocs reports it.
            if not target.is_relative_to(DOCS) and target not in waiting:
                waiting.append(target)
            return Path(os.path.relpath(_place(target), _place(source).parent)).as_posix()

        return RELATIVE_LINK.sub(moved, text)

    waiting: list[Path] = []
    for page in files.documentation_pages():
        page.content_string = relink(page.content_string, DOCS / page.src_uri)
    for path in waiting:
        text = _as_page(path)
        text = relink(text, path) if path.is_dir() or path.suffix == ".md" else text
        place, hidden = _place(path).as_posix(), InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, place, content=text, inclusion=hidden))


def _place(path: Path) -> Path:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS)
    return Path("repository", f"{str(path.relative_to(ROOT)).removesuffix('.md')}.md")


def _as_page(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text("utf-8")
    title = f"# {path.relative_to(ROOT).as_posix()}\n\n"
    if path.is_dir():
        sources = sorted(each for each in path.iterdir() if each.suffix in (".py", ".toml", ".tex"))
        return title + "".join(f"- [{each.name}]({path.name}/{each.name})\n" for each in sources)
    return f"{title}````{path.suffix[1:]}\n{path.read_text('utf-8')}````\n"
