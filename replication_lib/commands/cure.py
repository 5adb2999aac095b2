"""find which of your requests loop, and a remedy that stops that"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import InputError, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Answer every request plainly and under each remedy, recommend one, and write a page."
    add = parser.add_argument
    add("paths", nargs="?", metavar="FILE", help="a file of requests, or a log (default: 24 built-in requests)")
    add("--model", required=True, help="a hub name or a folder; with --server, the name that it is served under")
    add("--server", metavar="URL", help="judge the model as it is served at this base address, which ends in /v1")
    add("--column", help="the column that holds the requests (default: those of a log, or else text)")
    add("--encoding", default="utf-8", help="the file's encoding (default: utf-8)")
    add("--out", type=Path, default="runs/cure", metavar="DIR", help="where to write (default: %(default)s)")
    add("--remedies", help="such as guard,dry=0.8 (default: the guard and four rivals)")
    add("--max-new-tokens", type=int, default=320, metavar="N", help="the longest answer (default: 320)")
    add("--tasks", type=int, default=25, metavar="N", help="tasks of wanted repetition to offer (default: 25)")
    add("--no-chat", action="store_true", help="continue each request as plain text, without the chat template")
    add("--system-prompt", metavar="TEXT")
    add("--template-options", metavar="OPTIONS", help="such as enable_thinking=false")
    add("--revision")
    add("--device")
    add("--dtype", default="float32")
    add("--seed", type=int, default=0, help="fixes the tasks, and the draws of remedies that sample")
    add("--trust-remote-code", action="store_true")


def carry_out(options: Namespace) -> int:
    from ..models.loading import load_model
    from ..runs.settings import resolve_settings
    from ..store import Store
    from ..text.files import typed_path
    from ..tools.cure.cure import checked_settings, cure
    from ..tools.cure.reading import read_requests
    from ..tools.cure.result import recommendation

    out, remedies = typed_path(options.out), options.remedies and options.remedies.replace(";", ",").split(",")
    sizes = {"max_new_tokens": options.max_new_tokens, "tasks": options.tasks, "seed": options.seed}
    checked_settings(remedies, **sizes)
    template = resolve_settings({"template_options": options.template_options}).template_options
    chat = {"system_prompt": options.system_prompt, "template_options": template}
    requests = None if options.paths is None else read_requests(options.paths, options.column, options.encoding)
    loading = {name: vars(options)[name] for name in ("revision", "device", "dtype", "trust_remote_code")}
    Store(out)  # a bad folder fails before the work
    if options.server is None:
        model = load_model(options.model, chat=not options.no_chat, **chat, **loading)
        result = cure(model, requests, remedies=remedies, checkpoints=out / "checkpoints", **sizes)
    elif options.no_chat or any(value not in (None, False, "float32") for value in loading.values()):
        raise InputError("A server loads its own model. Leave out --no-chat, --revision, --device and the like.")
    else:
        result = cure(options.model, requests, remedies=remedies, server=options.server, **chat, **sizes)
    lines = result.deploy.values() if options.server and result.recommended != "none" else []
    print(printable("\n".join([*recommendation(result), *lines, f"Report: {result.save(out / 'cure.html')}"])))
    return 0
