"""Which call of the candidate answers to which call of the reference."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from pytest_torch._storage.traces import Call


class Pairing:
    """By name and by the number of the call. ``module_map`` also renames a module's children."""

    def __init__(
        self,
        calls: list[Call],
        reference_names: Collection[str],
        candidate_names: Collection[str],
        module_map: Mapping[str, str],
    ) -> None:
        for theirs, ours in module_map.items():
            if not any(
                f"{name}.".startswith(f"{theirs}.") or not theirs for name in reference_names
            ):
                raise ValueError(f"module_map names {theirs!r}, which is not in the reference")
            if ours not in candidate_names:
                raise ValueError(f"module_map names {ours!r}, which is not in the candidate")
        self.calls, self._map = calls, module_map
        self._by_key = {(self.candidate_name(call.name), call.index): call for call in calls}

    def candidate_name(self, name: str) -> str:
        parts = name.split(".") if name else []
        for length in range(len(parts), -1, -1) if parts else ():
            if (prefix := ".".join(parts[:length])) in self._map:
                return ".".join(filter(None, [self._map[prefix], *parts[length:]]))
        return name

    def reference_call(self, call: Call) -> Call | None:
        return self._by_key.get(call.key) if call.parent else self.calls[-1]

    def extra(self, candidate_calls: list[Call]) -> list[Call]:
        """Its layers that have no partner, and are no part of what replaces one layer."""

        def replaces_a_layer(call: Call) -> bool:
            partners = map(self.reference_call, call.ancestors())
            return any(partner and not partner.calls_others for partner in partners)

        alone = (
            call for call in candidate_calls if call.is_layer and not self.reference_call(call)
        )
        return [call for call in alone if not replaces_a_layer(call)]
