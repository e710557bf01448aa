"""Usage: serve.py APPLICATION [SERVER]

The test application of test/clients/http/README.md.  APPLICATION is django, django-atomic,
flask, starlette, fastapi, fastapi-asyncpg or fastapi-psycopg2.  SERVER is that of an ASGI
application: uvicorn, gunicorn or hypercorn.
"""

import asyncio
import socket
import sys


def listen():
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    return listener


def gunicorn(application, **settings):
    from gunicorn.app.base import BaseApplication

    class Server(BaseApplication):
        def load_config(self):
            fixed = {"bind": f"fd://{listen().detach()}", "control_socket_disable": True}
            for name, value in (settings | fixed).items():
                self.cfg.set(name, value)

        def load(self):
            return application

    Server().run()


def uvicorn(application):
    from uvicorn import Config, Server

    Server(Config(application, access_log=False)).run([listen()])


def hypercorn(application):
    from hypercorn import Config
    from hypercorn.asyncio import serve

    asyncio.run(serve(application, Config.from_mapping(bind=f"fd://{listen().detach()}")))


def main(name, server="uvicorn"):
    framework, *variant = name.split("-")
    if framework == "django":
        import django_app

        gunicorn(django_app.create(atomic_requests=bool(variant)), threads=24)
    elif framework == "flask":
        import flask_app

        gunicorn(flask_app.app, threads=24)
    else:
        import asgi_app

        application = getattr(asgi_app, framework)(*variant)
        if server == "gunicorn":
            gunicorn(application, worker_class="asgi")
        else:
            {"uvicorn": uvicorn, "hypercorn": hypercorn}[server](application)


if __name__ == "__main__":
    main(*sys.argv[1:])
