"""The usual reasons why a device cannot be reached, each with what to do about it."""

import re

from inferlap.errors import InferlapError, TargetLost, TargetRefused, Unsupported

_OF_THE_CONNECTION = {
    r"^ssh does not start": "ssh is not installed here. Install OpenSSH's client: `sudo apt install openssh-client`.",
    r"^adb does not start": "adb is not installed here. Install Android's platform tools: `sudo apt install adb`.",
    r"REMOTE HOST IDENTIFICATION HAS CHANGED": "Its host key is not the one that ssh knows. Run `{login}`, which tells "
    "how to replace the key. Do so only if the board has been flashed anew.",
    r"Host key verification failed": "ssh does not know its host key. Run `{login}` once, to check and accept it.",
    r"Permission denied \(|Too many authentication failures": "It accepts none of your ssh keys, and inferlap never "
    "asks for a password. Install a key with `ssh-copy-id`, and give one that has a passphrase to `ssh-add`.",
    r"Could not resolve hostname": "Its name is unknown here. Check the spelling, or give its IP address.",
    r"Connection refused": "It refuses the connection. Start its ssh server, and check the port.",
    r"timed out|No route to host|Network is unreachable|not responding": "It does not answer. Check that it is "
    "switched on, and on this network.",
    r"unauthorized|still authorizing": "The phone has not authorised this computer. Unlock it, and allow debugging.",
    r"device offline": "adb sees the phone as offline. Plug it in again, or run `adb reconnect offline`.",
    r"more than one (device|emulator)": "Several phones are connected. Choose one with target=adb://SERIAL; "
    "`adb devices` lists them.",
    r"no devices|device '.*' not found": "adb does not see the phone. Plug it in and switch on USB debugging, or run "
    "`adb connect` for one on the network. `adb devices` lists those that it sees.",
    r"(no|insufficient) permissions": "You may not use the phone's USB port. Join the group plugdev, and install "
    "Android's udev rules.",
}
_OF_THE_DEVICE = {
    r"No space left on device|Disk quota exceeded": "Its storage is full. Delete old files there, such as inferlap's "
    "own folder, or choose another disk with `target.workdir`.",
    r"(mkdir|create).*(Read-only file system|Permission denied|Not a directory)": "inferlap's folder cannot be written "
    "there. Choose another with `target.workdir`.",
}


def explain(login: str, said: str) -> InferlapError:
    """The error for a connection that ended with these complaints. `login` is the command that opens one by hand.

    It is `TargetLost`, unless connecting again cannot help.
    """
    for kind, troubles in ((Unsupported, _OF_THE_DEVICE), (TargetRefused, _OF_THE_CONNECTION)):
        for sign, advice in troubles.items():
            if re.search(sign, said):
                return kind(advice.format(login=login))
    last = said.strip().rpartition("\n")[2].strip().rstrip(".")
    return TargetLost(f"The connection broke off{f' ({last})' if last else ''}. Check that `{login}` works.")
