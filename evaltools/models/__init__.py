"""Local models. Only this package imports torch, and each of its modules loads on first use."""

from importlib.util import find_spec

from evaltools.errors import InputError


def require_models_extra(feature_name: str) -> None:
    """Raise an InputError with the install command if torch or transformers is missing."""
    if find_spec("torch") is None or find_spec("transformers") is None:
        raise InputError(
            f"{feature_name} runs a local model, which needs torch and transformers; "
            'run pip install "evaltools[models]"'
        )
