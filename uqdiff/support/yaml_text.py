"""Read the YAML that users type, without the surprises of YAML 1.1."""

import re
from typing import Any, ClassVar

import yaml

from uqdiff.support.errors import UqdiffError

_INT, _FLOAT, _DATE, _TEXT = (f"tag:yaml.org,2002:{name}" for name in ("int", "float", "timestamp", "str"))


class _Loader(yaml.SafeLoader):
    """Numbers are decimal, so that 020 is not 16, 1:30 is not 90, and 1e-5 is not text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in (_INT, _FLOAT, _DATE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuse a repeated key, of which plain YAML would silently keep the last."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _whole_number(loader: Any, node: Any) -> int:
    return int(node.value, 0 if node.value.lstrip("+-")[:2] in ("0x", "0b") else 10)


def _text(loader: Any, node: Any) -> str:
    if node.style == '"' and re.search(r"[\x00-\x1f\x85\xa0\u2028\u2029]", node.value):
        problem = "a backslash between double quotes starts an escape; put a Windows path in single quotes"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    return str(node.value)


_DIGITS = r"\d+(_\d+)*"
_Loader.add_implicit_resolver(_INT, re.compile(rf"[-+]?({_DIGITS}|0x[\da-fA-F]+|0b[01]+)$"), "-+0123456789")
_Loader.add_implicit_resolver(
    _FLOAT,
    re.compile(rf"[-+]?(({_DIGITS}\.?\d*|\.\d+)([eE][-+]?\d+)?|\.(inf|Inf|INF|nan|NaN|NAN))$"),
    "-+.0123456789",
)
_Loader.add_constructor(_INT, _whole_number)
_Loader.add_constructor(_TEXT, _text)


def parse(text: str | bytes, what: str) -> Any:
    """Return the value of YAML text. `what` names it in messages."""
    try:
        return yaml.load(text, _Loader)
    except yaml.reader.ReaderError as error:
        raise UqdiffError(
            f"{what} is not text in UTF-8, at byte {error.position}. Save it as UTF-8."
        ) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        reason = " ".join(str(error).split())
        cure = " Indent with spaces, not with tabs." if "'\\t'" in reason else ""
        cure = " Put a Windows path in single quotes." if "double-quoted" in reason else cure
        raise UqdiffError(f"{what} is not valid YAML: {reason}.{cure}") from None
