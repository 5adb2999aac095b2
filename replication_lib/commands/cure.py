"""find which of your requests loop, and a remedy that stops that"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Answer every request plainly and under each remedy, recommend one, and write a page."
    add = parser.add_argument
    add("paths", nargs="?", metavar="FILE", help="your requests, in a file or a folder (default: 24 built-in ones)")
    add("--model", required=True, help="a hub name or a folder")
    add("--column", default="text", help="the column that holds the requests (default: text)")
    add("--encoding", default="utf-8", help="the file's encoding (default: utf-8)")
    add("--out", type=Path, default="runs/cure", metavar="DIR", help="where to write (default: %(default)s)")
    add("--remedies", help="such as guard,dry=0.8 (default: the guard and four rivals)")
    add("--max-new-tokens", type=int, default=320, metavar="N", help="the longest answer (default: 320)")
    add("--tasks", type=int, default=25, metavar="N", help="tasks of wanted repetition to offer (default: 25)")
    add("--no-chat", action="store_true", help="continue each request as plain text, without the chat template")
    add("--system-prompt", metavar="TEXT")
    add("--revision")
    add("--device")
    add("--dtype", default="float32")
    add("--seed", type=int, default=0, help="fixes the tasks, and the draws of remedies that sample")
    add("--trust-remote-code", action="store_true")


def carry_out(options: Namespace) -> int:
    from ..models.loading import load_model
    from ..text.corpus import load_corpus
    from ..text.files import typed_path
    from ..tools.cure.cure import checked_settings, cure
    from ..tools.cure.result import recommendation

    out, remedies = typed_path(options.out), options.remedies and options.remedies.replace(";", ",").split(",")
    sizes = {"max_new_tokens": options.max_new_tokens, "tasks": options.tasks, "seed": options.seed}
    checked_settings(remedies, **sizes)
    requests = None
    if options.paths is not None:
        requests = load_corpus(options.paths, column=options.column, encoding=options.encoding)
    loading = ("revision", "device", "dtype", "system_prompt", "trust_remote_code")
    model = load_model(options.model, chat=not options.no_chat, **{name: vars(options)[name] for name in loading})
    result = cure(model, requests, remedies=remedies, checkpoints=out / "checkpoints", **sizes)
    print(printable("\n".join([*recommendation(result), f"Report: {result.save(out / 'cure.html')}"])))
    return 0
