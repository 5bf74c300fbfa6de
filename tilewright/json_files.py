"""Reads recipes and job requests from JSON files."""

import json
from pathlib import Path
from typing import Any, NoReturn

from tilewright.errors import RecipeError, RequestError
from tilewright.json_types import Json


def read_recipe(path: Path) -> Any:
    if not isinstance(recipe := _read_json(path, "recipe", RecipeError), list | dict):
        raise RecipeError(f"{path} must contain a list of steps or a recipe document")
    return recipe


def read_job(path: Path) -> Json:
    if not isinstance(body := _read_json(path, "job", RequestError), dict):
        raise RequestError(f"{path} must contain a job request as a JSON object")
    return body


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _read_json(path: Path, description: str, error_type: type[RequestError]) -> object:
    try:
        return json.loads(path.read_bytes(), parse_constant=_reject_constant)
    except (OSError, RecursionError, ValueError) as error:
        raise error_type(f"cannot read the {description} {path}: {error}") from error
