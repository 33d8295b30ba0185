"""A MkDocs hook. Pages link to the scripts in examples/, so the site gives each script a page."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

SCRIPTS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def on_files(files, config):
    pages = {s.stem: f"# {s.name}\n\n````python\n{s.read_text()}````\n" for s in SCRIPTS}
    pages["index"] = "# Examples\n\n" + "".join(f"- [{s.name}]({s.stem}.md)\n" for s in SCRIPTS)
    for name, content in pages.items():
        options = {"content": content, "inclusion": InclusionLevel.NOT_IN_NAV}
        files.append(File.generated(config, f"examples/{name}.md", **options))


def on_page_markdown(markdown, **_):
    def page(link):
        return f"]({link['up']}examples/{link['name'] or 'index'}.md)"

    return re.sub(r"\]\(\.\./(?P<up>(\.\./)*)examples/?((?P<name>\w+)\.py)?\)", page, markdown)
