"""``torchtyc lsp``: the language server."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from pytest_torch import __version__
from pytest_torch.shapes._lsp.buffers import Buffers
from pytest_torch.shapes._lsp.views import View
from pytest_torch.shapes._settings import Settings, ToolError

_IDLE_SECONDS = 0.7


def serve(load: Callable[[Path], Settings], port: int | None) -> int:
    server = LanguageServer("torchtyc", __version__)

    def view(uri: str) -> View | None:
        buffer = buffers.open.get(uri)
        return View(buffer, server.workspace.get_text_document(uri)) if buffer else None

    def publish(uri: str, traced: bool = False) -> None:
        diagnostics = shown.diagnostics() if (shown := view(uri)) else []
        server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics))
        if traced and (client := server.client_capabilities.workspace):
            if client.inlay_hint and client.inlay_hint.refresh_support:
                server.workspace_inlay_hint_refresh(None)
            if client.code_lens and client.code_lens.refresh_support:
                server.workspace_code_lens_refresh(None)

    def updating(delay: float) -> Callable[[Any], None]:
        def update(params: Any) -> None:
            document = server.workspace.get_text_document(params.text_document.uri)
            if document.uri.startswith("file:"):
                buffers.update(document.uri, Path(document.path).resolve(), document.source, delay)

        return update

    def close(params: Any) -> None:
        buffers.close(params.text_document.uri)
        publish(params.text_document.uri)

    def answering(answer: Callable[[View, Any], Any]) -> Callable[[Any], Any]:
        return lambda params: (shown := view(params.text_document.uri)) and answer(shown, params)

    buffers = Buffers(load, publish)
    for method, handler in {
        types.TEXT_DOCUMENT_DID_OPEN: updating(0),
        types.TEXT_DOCUMENT_DID_SAVE: updating(0),
        types.TEXT_DOCUMENT_DID_CHANGE: updating(_IDLE_SECONDS),
        types.TEXT_DOCUMENT_DID_CLOSE: close,
        types.TEXT_DOCUMENT_HOVER: answering(lambda shown, p: shown.hover(p.position.line)),
        types.TEXT_DOCUMENT_INLAY_HINT: answering(lambda shown, p: shown.hints(p.range)),
        types.TEXT_DOCUMENT_CODE_LENS: answering(lambda shown, _: shown.lenses()),
        types.TEXT_DOCUMENT_CODE_ACTION: answering(lambda shown, p: list(shown.fixes(p.range))),
    }.items():
        server.feature(method)(handler)
    try:
        server.start_io() if port is None else server.start_tcp("127.0.0.1", port)
    except (OSError, OverflowError) as error:
        raise ToolError(f"cannot serve on port {port}: {error}") from None
    finally:
        buffers.shut_down()
    return 0
