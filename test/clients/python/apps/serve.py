"""Usage: serve.py django|django-atomic|starlette|fastapi

The test application of test/clients/http/README.md.
"""

import socket
import sys


def listen():
    listener = socket.create_server(("127.0.0.1", 0), backlog=128)
    print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    return listener


def serve_django(atomic_requests):
    import django_app
    from gunicorn.app.base import BaseApplication

    class Server(BaseApplication):
        def load_config(self):
            self.cfg.set("bind", f"fd://{listen().detach()}")
            self.cfg.set("threads", 16)
            self.cfg.set("control_socket_disable", True)

        def load(self):
            return application

    application = django_app.create(atomic_requests)
    Server().run()


def serve_asgi(framework):
    import asgi_app
    import uvicorn

    uvicorn.Server(uvicorn.Config(getattr(asgi_app, framework)(), access_log=False)).run([listen()])


def main(framework):
    if framework.startswith("django"):
        serve_django(framework == "django-atomic")
    else:
        serve_asgi(framework)


if __name__ == "__main__":
    main(*sys.argv[1:])
