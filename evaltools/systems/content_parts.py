"""Converting the parts of a message's content between the providers' formats. Unknown parts are left unchanged."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from evaltools.tables import Row

_TEXT_TYPES = ("text", "input_text", "output_text")
_DATA_URL_PATTERN = re.compile(r"data:([^;,]+)(?:;[^;,]+)*?;base64,")


def convert_content(content: Any, convert_part: Callable[[Row], Row]) -> Any:
    """Apply `convert_part` to each part of `content`. Text content is returned unchanged."""
    if not isinstance(content, list):
        return content
    return [convert_part(part) if isinstance(part, dict) else part for part in content]


def convert_to_chat_part(part: Row) -> Row:
    """Return `part` in the format of Chat Completions."""
    if image := _parse_image(part):
        return {"type": "image_url", "image_url": image}
    return _convert_text_part(part, "text")


def convert_to_responses_part(part: Row) -> Row:
    """Return `part` in the input format of the Responses API."""
    if image := _parse_image(part):
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    if part.get("type") == "file" and isinstance(part.get("file"), dict):
        return {"type": "input_file", **part["file"]}
    return _convert_text_part(part, "input_text")


def convert_to_anthropic_part(part: Row) -> Row:
    """Return `part` in the format of Anthropic's Messages API."""
    if part.get("type") == "image" or not (image := _parse_image(part)):
        return _convert_text_part(part, "text")
    if match := _DATA_URL_PATTERN.match(url := image["url"]):
        return {"type": "image", "source": {"type": "base64", "media_type": match[1], "data": url[match.end() :]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _convert_text_part(part: Row, part_type: str) -> Row:
    if part.get("type") == part_type or part.get("type") not in _TEXT_TYPES:
        return part
    return {"type": part_type, "text": part.get("text")}


def _parse_image(part: Row) -> Row | None:
    """Return the `url` and optional `detail` of an image part. None for other parts, and for an uploaded file's id."""
    image, source = part.get("image_url"), part.get("source")
    if part.get("type") == "image" and isinstance(source, Mapping):
        is_inline = source.get("type") == "base64"
        image = f"data:{source.get('media_type')};base64,{source.get('data')}" if is_inline else source.get("url")
    if isinstance(image, str):
        return {"url": image} | ({"detail": part["detail"]} if part.get("detail") else {})
    return image if isinstance(image, dict) and isinstance(image.get("url"), str) else None
