"""A third party's target: another interpreter runs each round, and all that crosses the pipe is JSON.

Run as a script, with `inferlap` and the backends on its path, this file is that other end.
"""

import subprocess
import sys
from contextlib import closing

from inferlap.target import frames
from inferlap.target.local import LocalTarget


class PipedTarget(LocalTarget):
    def __init__(self, python, env):
        super().__init__()
        self.command, self.env = [python, __file__], env

    def warm(self, launches):
        pass

    def run(self, request):
        with subprocess.Popen(self.command, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdin.write(frames.frame(request))
            process.stdin.flush()
            yield from map(frames.read_reply, process.stdout)


if __name__ == "__main__":
    with closing(LocalTarget()) as target:
        for event in target.run(frames.read_request(sys.stdin.buffer.readline())):
            sys.stdout.buffer.write(frames.frame(event))
