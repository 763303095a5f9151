"""A buffer's findings and shapes, as diagnostics, hovers, hints, lenses and fixes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lsprotocol import types
from pygls.workspace import TextDocument
from pygls.workspace.position_codec import PositionCodec

from pytest_torch.shapes import _formats, _suppressions
from pytest_torch.shapes._common.findings import SEVERITIES, Finding, Span, Traced
from pytest_torch.shapes._common.outline import Function, Source
from pytest_torch.shapes._lsp.buffers import Buffer


class View:
    def __init__(self, buffer: Buffer, document: TextDocument) -> None:
        self._buffer, self._uri = buffer, document.uri
        self._codec: PositionCodec = document.position_codec
        self._lines = re.split(r"\r\n|\r|\n", buffer.text)

    def diagnostics(self) -> list[types.Diagnostic]:
        return list(map(self._diagnostic, self._buffer.findings))

    def hover(self, line: int) -> types.Hover | None:
        for function, _, traced in self._functions():
            if traced and function.first_line <= line + 1 <= (function.node.end_lineno or 0):
                text = f"```text\n{_formats.shapes(traced)}\n```"
                return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text))
        return None

    def hints(self, within: types.Range) -> list[types.InlayHint]:
        ends = ((self._range(span).end, traced) for _, span, traced in self._functions() if traced)
        return [
            types.InlayHint(
                types.Position(end.line, end.character + 1),
                f"-> {traced.returns}",
                padding_left=True,
            )
            for end, traced in ends
            if within.start.line <= end.line <= within.end.line
        ]

    def lenses(self) -> list[types.CodeLens]:
        lenses = []
        for function, span, traced in self._functions():
            errors = sum(
                f.function == function.name and f.severity == "error" for f in self._buffer.findings
            )
            if title := f"{errors} error(s)" if errors else traced and f"-> {traced.returns}":
                lenses.append(types.CodeLens(self._range(span), types.Command(title, "")))
        return lenses

    def fixes(self, within: types.Range) -> Iterator[types.CodeAction]:
        for finding in self._buffer.findings:
            place = self._range(finding.span)
            if place.start.line <= within.end.line and within.start.line <= place.end.line:
                if finding.suggestion:
                    yield self._fix(
                        f"Annotate as {finding.suggestion}", finding, place, finding.suggestion
                    )
                yield self._fix(f"Ignore {finding.rule} here", finding, *self._ignoring(finding))

    def _ignoring(self, finding: Finding) -> tuple[types.Range, str]:
        """On its last line, since an earlier one may end inside a string or in a backslash."""
        number = finding.span.end_line or finding.span.line
        line = "".join(self._lines[number : number + 1])
        comment = _suppressions.COMMENT.search(line)
        listed = comment and comment["rules"] is not None
        column = comment.end("rules") if comment and listed else len(line)
        text = f", {finding.rule}" if listed else f"  # torchtyc: ignore[{finding.rule}]"
        return self._range(Span(number, column, number, column)), text

    def _fix(self, title: str, finding: Finding, place: types.Range, text: str) -> types.CodeAction:
        edit = types.WorkspaceEdit({self._uri: [types.TextEdit(place, text)]})
        return types.CodeAction(
            title, types.CodeActionKind.QuickFix, [self._diagnostic(finding)], edit=edit
        )

    def _diagnostic(self, finding: Finding) -> types.Diagnostic:
        shapes = f"\nExpected: {finding.expected}\nGot: {finding.got}" if finding.expected else ""
        return types.Diagnostic(
            self._range(finding.span),
            _formats.explained(finding) + shapes,
            severity=types.DiagnosticSeverity(SEVERITIES.index(finding.severity) + 1),
            code=finding.rule,
            source="torchtyc",
        )

    def _functions(self) -> Iterator[tuple[Function, Span, Traced | None]]:
        """In the text as it is now, which may be newer than the trace."""
        try:
            source = Source(self._buffer.text.encode())
        except (SyntaxError, ValueError):
            return
        for function in source.functions:
            namesakes = [t for t in self._buffer.result.traced if t.function == function.name]
            nearest = min(namesakes, key=lambda t: abs(t.line - function.node.lineno), default=None)
            yield function, source.span(function.node), nearest

    def _range(self, span: Span) -> types.Range:
        def position(number: int, column: int | None) -> types.Position:
            line = "".join(self._lines[number : number + 1])
            return types.Position(number, self._codec.client_num_units(line[:column]))

        last = span.line if span.end_line is None else span.end_line
        return types.Range(position(span.line, span.column), position(last, span.end_column))
