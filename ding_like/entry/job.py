"""The command line as a child process, which saves and stops when its standard input closes.

That happens when the parent asks for it, and also when the parent is killed, so no run goes on unwatched.
"""

import os
import select
import signal
import socket
import threading

from ding_like.entry.cli import main

_SECONDS_FOR_A_SIGNAL = 0.2


def _stop_at_end_of(lifeline: int, arrived: socket.socket) -> None:
    os.read(lifeline, 1)
    # Ctrl-C and schedulers signal this process too, and a second signal would end the run without saving.
    while select.select([arrived], [], [], _SECONDS_FOR_A_SIGNAL)[0]:
        if {signal.SIGINT, signal.SIGTERM} & set(arrived.recv(4096)):
            return
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    _arrived, _noted = socket.socketpair()
    _noted.setblocking(False)
    signal.set_wakeup_fd(_noted.fileno(), warn_on_full_buffer=False)
    _lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # An env that asks for input must not wait for ever.
    threading.Thread(target=_stop_at_end_of, args=(_lifeline, _arrived), daemon=True).start()
    main(prog_name="ding-like")
