"""Runs `bda` commands in forked processes that are killed at a named stage, or have a file size limit."""

import functools
import multiprocessing
import os
import pkgutil
import resource
import signal

TIMEOUT_SECONDS = 300
TILE_PX = 128
CONTEXT = multiprocessing.get_context("forkserver")
# The fork server imports these once, for all processes.
PRELOADED_MODULES = (
    "cli",
    "pipeline.assess",
    "pipeline.dask_executor",
    "pipeline.pair_check",
    "finetuning.finetune",
    "finetuning.full_network",
    "export.export",
)
CONTEXT.set_forkserver_preload(
    [*(f"building_damage.core.{name}" for name in PRELOADED_MODULES), "torch._dynamo"]
)


def install_kill_point(target):
    """Make the function `target`, a dotted name, send SIGKILL to this process when it first returns."""
    owner_name, _, attribute = target.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    function = getattr(owner, attribute)

    def call_and_kill(*arguments, **keywords):
        function(*arguments, **keywords)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, attribute, call_and_kill)


def run_command(arguments, log_path, kill_after, max_file_bytes):
    from building_damage.core import cli
    from building_damage.core.pipeline import assess

    os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    if kill_after:
        install_kill_point(kill_after)
    assess.run_assessment = functools.partial(assess.run_assessment, core_px=TILE_PX)
    cli.app([str(argument) for argument in arguments])


def start_command(arguments, log_path, kill_after=None, max_file_bytes=None):
    process = CONTEXT.Process(target=run_command, args=(arguments, str(log_path), kill_after, max_file_bytes))
    process.start()
    return process


def wait_for_exit(process):
    """Return the exit status, which is negative after a signal, or None after a timeout."""
    process.join(TIMEOUT_SECONDS)
    exit_status = process.exitcode
    process.kill()
    return exit_status
