"""Runs in a sandbox. Answers with the bytes that a request's X-Reply gives, or else echoes it."""

import socketserver


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        headers = dict(line.split(b": ", 1) for line in head.splitlines()[1:])
        if b"X-Reply" in headers:
            self.wfile.write(bytes.fromhex(headers[b"X-Reply"].decode()))
            while b"Upgrade" in headers and (piece := self.rfile.read1()):
                self.wfile.write(piece.upper())
            return
        if b"Transfer-Encoding" in headers:
            body = b"".join(iter(self.read_chunk, b""))
        else:
            body = self.rfile.read(int(headers.get(b"Content-Length", 0)))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + head + b"\r\n" + body)

    def read_chunk(self):
        return self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]


server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
