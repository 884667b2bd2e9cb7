"""Building judges from the `[judges.NAME]` tables of eval.toml."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from evaltools.config import build_dataclass
from evaltools.errors import InputError
from evaltools.judges import registry
from evaltools.judges.base import Judge
from evaltools.judges.classifier import Classifier
from evaltools.judges.ensembles import Cascade, Panel
from evaltools.judges.nli import NLI
from evaltools.systems.config import from_config, resolve_model_directory

SCORING_KEYS = ("where", "diagnostic")
"""Keys that configure how the judgments are scored, and not the judge."""
_CLASSIFIER_PROVIDERS: dict[str, type[NLI | Classifier]] = {"nli": NLI, "classifier": Classifier}


def build_judge_from_config(name: str, table: Mapping[str, Any], root: Path, get_system: Callable[[str], Any]) -> Judge:
    """Build the judge `name` from its `table`.

    `system` is a system's table, a name that `get_system` resolves, or a list of these for a panel. `strong`,
    `audit` and `band` make a cascade. `kind` names the built-in judge, and defaults to `name`.
    """
    settings = {key: value for key, value in table.items() if key not in SCORING_KEYS}
    kind, system, strong = (settings.pop(key, None) for key in ("kind", "system", "strong"))
    cascade_settings = {key: settings.pop(key) for key in ("audit", "band") if key in settings}
    if isinstance(settings.get("documents"), str):
        settings["documents"] = root / settings["documents"]

    def build_judge(entry: Any) -> Judge:
        if isinstance(entry, list):
            return Panel([build_judge(member) for member in entry])
        return registry.get(kind or name, _build_system(entry, root, get_system), **{"label": name} | settings)

    if strong is not None:
        return Cascade(build_judge(system), build_judge(strong), **cascade_settings)
    if cascade_settings:
        raise InputError(f"[judges.{name}] sets {min(cascade_settings)}, which needs a strong system; add strong")
    return build_judge(system)


def _build_system(entry: Any, root: Path, get_system: Callable[[str], Any]) -> Any:
    if not isinstance(entry, Mapping):
        return None if entry is None else get_system(str(entry))
    if (cls := _CLASSIFIER_PROVIDERS.get(str(entry.get("provider")))) is None:
        return from_config(entry, root)
    settings = resolve_model_directory({key: value for key, value in entry.items() if key != "provider"}, root)
    return build_dataclass(cls, settings, f"the {entry['provider']} judge")
