"""Writes a small web app into a sandbox, serves it, and fetches a page. See docs/e2b.md."""

import os
import urllib.request

from e2b import Sandbox

PORT = 8000
APP = f"""
from urllib.parse import parse_qs
from wsgiref.simple_server import make_server

def app(environ, start_response):
    name = parse_qs(environ["QUERY_STRING"]).get("name", ["stranger"])[0]
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [f"Hello, {{name}}!".encode()]

make_server("127.0.0.1", {PORT}, app).serve_forever()
"""
AWAIT_PORT = f"until ss -Hltn sport = :{PORT} | grep -q .; do sleep 0.1; done"


def main() -> None:
    with Sandbox.create(timeout=1800) as sandbox:
        sandbox.files.write("app.py", APP)
        sandbox.commands.run("python3 app.py", background=True, timeout=0)
        sandbox.commands.run(AWAIT_PORT, timeout=600)

        host = sandbox.get_host(PORT)
        print(f"serving at http://{host}/")
        # Browsers and curl know that names under "localhost" are this machine. Python may not.
        url = os.environ["E2B_SANDBOX_URL"] + "/?name=thaw"
        with urllib.request.urlopen(urllib.request.Request(url, headers={"Host": host})) as page:
            print(page.read().decode())


if __name__ == "__main__":
    main()
