"""An event loop that passes bytes on: proxy.py PORT BACKEND_ADDRESS BACKEND_PORT"""
import selectors
import socket
import sys

listener = socket.create_server(("0.0.0.0", int(sys.argv[1])))
loop = selectors.DefaultSelector()
loop.register(listener, selectors.EVENT_READ)
while True:
    for ready, _ in loop.select():
        if ready.fileobj is listener:
            client, backend = listener.accept()[0], socket.create_connection((sys.argv[2], int(sys.argv[3])))
            loop.register(client, selectors.EVENT_READ, backend)
            loop.register(backend, selectors.EVENT_READ, client)
        elif data := ready.fileobj.recv(4096):
            ready.data.sendall(data)
        else:
            loop.unregister(ready.fileobj)
