"""MkDocs hooks that add the API reference, and the repository files that the manual links to, to the site."""

import inspect
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

import evaltools as et
from evaltools.scorers.registry import get_builtin_scorers

ROOT = Path(__file__).resolve().parents[1]
EXTERNAL_FILE_PATTERNS = [
    "README.md",
    "CHANGELOG.md",
    "data/**/README.md",
    "data/support_bot.py",
    "notebooks/lessons/*.ipynb",
]
SUBMODULE_NAMES = ["scorers", "systems", "judges", "stats", "ranking", "example", "notebook", "sandbox"]
LINK_PATTERN = re.compile(r"(?m)(\]\(|^\[\w+\]: )(?!https?:)([\w./-]+\.\w+)")


def get_site_path(repository_path):
    return "index.md" if repository_path == "README.md" else repository_path.removeprefix("docs/")


def is_package_object(value):
    return (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__.startswith("evaltools")


def list_exports(module):
    """Return the functions and classes in `module.__all__`, keyed by the name that users type."""
    prefix = module.__name__.replace("evaltools", "et", 1)
    return {f"{prefix}.{name}": value for name in module.__all__ if is_package_object(value := getattr(module, name))}


def list_result_classes(exports):
    """Return the classes that the functions in `exports` return and that are not in `exports` themselves."""
    classes = {}
    for function in filter(inspect.isfunction, exports):
        function = inspect.unwrap(function)
        for name in re.findall(r"\w+", str(function.__annotations__.get("return"))):
            if inspect.isclass(value := function.__globals__.get(name)) and is_package_object(value):
                classes[name] = value
    return {name: value for name, value in sorted(classes.items()) if value not in exports}


def list_view_functions():
    """Return the view functions in the table of docs/reports.md."""
    page_text = (ROOT / "docs" / "reports.md").read_text(encoding="utf-8")
    return {
        f"et.views.{module_name}.{name}": getattr(getattr(et.views, module_name), name)
        for module_name, name in re.findall(r"(?m)^\| `(\w+)\.(\w+)\(", page_text)
    }


def render_api_page(title, objects, rendered_identifiers):
    """Return Markdown with one mkdocstrings directive per object that is not in `rendered_identifiers` yet."""
    sections = [f"# {title}"]
    for name, value in sorted(objects.items(), key=lambda item: inspect.isclass(item[1])):  # functions first
        identifier = f"{value.__module__}.{value.__qualname__}"
        if identifier in rendered_identifiers:
            sections.append(f"## {name}\n\nSee [{value.__name__}][{identifier}].")
            continue
        rendered_identifiers.add(identifier)
        # A built-in scorer is configured through its fields, which its docstring describes.
        members = "\n      members: false" if name in get_builtin_scorers() else ""
        sections.append(f"::: {identifier}\n    options:\n      heading: {name}\n      toc_label: {name}{members}")
    return "\n\n".join(sections)


def on_files(files, config):
    for pattern in EXTERNAL_FILE_PATTERNS:
        for path in ROOT.glob(pattern):
            site_path = get_site_path(path.relative_to(ROOT).as_posix())
            files.append(File.generated(config, site_path, abs_src_path=str(path)))

    objects_by_page = {"et": list_exports(et)} | {name: list_exports(getattr(et, name)) for name in SUBMODULE_NAMES}
    exports = [value for objects in objects_by_page.values() for value in objects.values()]
    objects_by_page["scorers"] |= dict(sorted(get_builtin_scorers().items()))
    objects_by_page |= {"results": list_result_classes(exports), "views": list_view_functions()}
    rendered_identifiers = set()
    for name, objects in objects_by_page.items():
        title = {"et": "et", "results": "Result classes"}.get(name, f"et.{name}")
        content = render_api_page(title, objects, rendered_identifiers)
        files.append(File.generated(config, f"api/{name}.md", content=content))
    return files


def on_page_markdown(markdown, page, **_):
    """Convert links that are relative to the repository's layout to the site's layout."""
    if page.file.abs_src_path is None:
        return markdown
    source_directory = Path(page.file.abs_src_path).parent

    def convert_link(match):
        site_path = get_site_path((source_directory / match[2]).resolve().relative_to(ROOT).as_posix())
        return match[1] + posixpath.relpath(site_path, posixpath.dirname(page.file.src_uri) or ".")

    return LINK_PATTERN.sub(convert_link, markdown)
