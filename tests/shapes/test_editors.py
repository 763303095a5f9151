"""The language server over stdio, and watching."""

import asyncio
import subprocess
import sys

from lsprotocol import types
from pygls.lsp.client import LanguageClient

COMMAND = (sys.executable, "-m", "pytest_torch.shapes")
SWAPPED = 'def f(x: Float[Tensor, "a b"], é="𝄞") -> Float[Tensor, "a b"]:\n    return x.T\n'


def applied(text, action):
    ((edit,),) = action.edit.changes.values()
    lines, start, end = text.split("\n"), edit.range.start, edit.range.end
    units = lines[start.line].encode("utf-16-le")
    units = (
        units[: 2 * start.character]
        + edit.new_text.encode("utf-16-le")
        + units[2 * end.character :]
    )
    lines[start.line] = units.decode("utf-16-le")
    return "\n".join(lines)


async def editing(path, text, line):
    client, published = LanguageClient("test", "1"), asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda p: published.put_nowait(p))
    document, whole = (
        types.TextDocumentIdentifier(path.as_uri()),
        types.Range(types.Position(0, 0), types.Position(99, 0)),
    )

    async def seen():
        return [(d.code, d.range.start.line) for d in (await published.get()).diagnostics]

    def edit(new):
        versioned = types.VersionedTextDocumentIdentifier(1, document.uri)
        change = types.TextDocumentContentChangeWholeDocument(new)
        client.text_document_did_change(types.DidChangeTextDocumentParams(versioned, [change]))

    async def lens():
        (found,) = await client.text_document_code_lens_async(types.CodeLensParams(document))
        return found.command.title

    await client.start_io(*COMMAND, "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    item = types.TextDocumentItem(document.uri, "python", 0, text)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    assert await seen() == []
    assert await seen() == [("shape-mismatch", line)] and await lens() == "1 error(s)"
    hover = await client.text_document_hover_async(
        types.HoverParams(document, types.Position(line + 1, 4))
    )
    assert "x : (a, b)" in hover.contents.value
    (hint,) = await client.text_document_inlay_hint_async(types.InlayHintParams(document, whole))
    assert (hint.label, hint.position.character) == ("-> float32[(b, a)]", SWAPPED.index("\n") + 1)
    asked = types.CodeActionParams(document, whole, types.CodeActionContext([]))
    annotate, ignore = await client.text_document_code_action_async(asked)

    # A trace that would never end is cancelled, and the last findings follow their lines meanwhile.
    edit(f"while True: pass\n{text}")
    client.text_document_did_save(types.DidSaveTextDocumentParams(document))
    assert await seen() == await seen() == [("shape-mismatch", line + 1)]
    edit(applied(text, ignore))
    assert await seen() == await seen() == []
    edit(applied(text, annotate))
    await seen()
    assert await seen() == [] and await lens() == "-> float32[(b, a)]"
    edit(f"{text}def (")
    assert ("worker-error", line + 2) in await seen()
    client.text_document_did_close(types.DidCloseTextDocumentParams(document))
    assert await seen() == []
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()


def test_language_server(cold_project):
    path = cold_project.code(SWAPPED)
    unsaved = path.read_text()
    path.write_text("")
    asyncio.run(asyncio.wait_for(editing(path, unsaved, cold_project.header_lines), 50))


def test_watch(cold_project):
    cold_project.write("lib/helper.py", "AXIS = 0")
    code = 'from lib.helper import AXIS\ndef f(x: Float[Tensor, "a b"]) -> Float[Tensor, "b"]:'
    cold_project.code(f"{code} return x.sum(AXIS)")
    command = [*COMMAND, "watch", "model.py", "--format=concise"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("No problems in 1 function(s)")
            cold_project.write("lib/helper.py", "AXIS = 1")
            assert "error[shape-mismatch]" in process.stdout.readline()
        finally:
            process.terminate()
