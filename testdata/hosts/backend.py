"""A server with a thread for each request, which locks the file that the path names: backend.py PORT"""
import fcntl
import socketserver
import sys


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with open(self.rfile.readline().split()[1], "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
        self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")


socketserver.ThreadingTCPServer(("0.0.0.0", int(sys.argv[1])), Handler).serve_forever()
