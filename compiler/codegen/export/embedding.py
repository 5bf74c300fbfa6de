"""Embeds captured arrays in an export, so that its signature has only the function's parameters.

The kernel's code is unchanged: the C interface passes it the addresses of static copies.
"""

import textwrap
from collections.abc import Mapping
from dataclasses import replace

from tilewright.abi.manifest import Manifest, ResultEntry


class EmbeddedArrays:
    """Embeds `contents`, which maps argument names to bytes.

    A name that is not an array argument of `manifest` is ignored.
    """

    def __init__(self, manifest: Manifest, contents: Mapping[str, bytes]) -> None:
        self._manifest = manifest
        self._contents = {
            index: contents[entry.name]
            for index, entry in enumerate(manifest.arrays)
            if entry.is_argument and entry.name in contents
        }
        self.names = [manifest.arrays[index].name for index in self._contents]
        passed_indices = (
            index for index in range(len(manifest.arrays)) if index not in self._contents
        )
        self._public_indices = {index: position for position, index in enumerate(passed_indices)}

    @property
    def public_manifest(self) -> Manifest:
        """The manifest without the embedded arrays."""
        manifest, indices = self._manifest, self._public_indices

        def renumber_entry(entry: ResultEntry) -> ResultEntry:
            window = entry.window
            if window and window.extents_array is not None:
                offset, *shape = (
                    (name, indices[array], position)
                    for name, array, position in (window.offset, *window.shape)
                )
                window = replace(window, offset=offset, shape=tuple(shape))
            return replace(entry, array=indices[entry.array], window=window)

        return replace(
            manifest,
            parameters=[
                entry if entry.array is None else replace(entry, array=indices[entry.array])
                for entry in manifest.parameters
                if entry.array not in self._contents
            ],
            arrays=[manifest.arrays[index] for index in indices],
            result=manifest.map_result(renumber_entry),
        )

    def format_definitions(self) -> str:
        return "".join(
            f"static const _Alignas(64) unsigned char embedded{index}[] = {{\n"
            f"{textwrap.fill(', '.join(map(str, content)) or '0', 100)}}};\n"
            for index, content in self._contents.items()
        )

    def format_addresses(self) -> str:
        """Return the initializers of the kernel's array addresses, from the caller's `arrays`."""
        return "".join(
            f"(void *)embedded{index}, "
            if index in self._contents
            else f"arrays[{self._public_indices[index]}], "
            for index in range(len(self._manifest.arrays))
        )
