"""The program that `sending.py` runs. It reads a URL and messages as JSON, and prints a word for each message."""

import json
import sys
from contextlib import redirect_stdout


def main() -> None:
    request, answers = json.load(sys.stdin), sys.stdout
    with redirect_stdout(sys.stderr):
        import apprise

        service = apprise.Apprise()
        if not service.add(request["url"]):
            print("invalid", file=answers)
            return
        for title, body in request["messages"]:
            sent = service.notify(body, title, apprise.NotifyType.FAILURE, body_format=apprise.NotifyFormat.TEXT)
            print("sent" if sent else "failed", file=answers, flush=True)


if __name__ == "__main__":
    main()
