"""Serve headlines over HTTP from one journalled agent, with the standard library's server.

    python examples/web_service.py
    curl -d '{"device": "phone"}' localhost:8000/choose
    curl -d '{"id": 0}' localhost:8000/click

In another framework, make the agent once in each worker process, after any fork, and call it from the handlers.
"""

import datetime
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpyro
import numpyro.distributions as dist

import bayesbandit as bb


def model(n_arms, n_device, arm, context, reward=None):
    rate = numpyro.sample("rate", dist.Beta(1.0, 19.0).expand([n_device, n_arms]))
    numpyro.sample("reward", dist.Bernoulli(rate[context["device"], arm]), obs=reward)


def make_server(journal, port=8000):
    levels = {"device": ["phone", "desktop"]}
    agent = bb.Agent(model, ["calm", "bold", "witty"], levels=levels, floor=0.01, journal=journal)
    agent.warm_up({"device": "phone"}, batch=10_000)

    def choose(request):
        decision = agent.choose({"device": request["device"]})
        return {"id": decision.id, "headline": decision.arm, "probability": decision.probability}

    def click(request):
        agent.observe(request["id"], 1)
        return {}

    def expire():
        while True:
            time.sleep(60)
            agent.expire(datetime.timedelta(minutes=30))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            try:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, answer = 200, {"/choose": choose, "/click": click}[self.path](request)
            except (ValueError, KeyError, TypeError) as error:
                status, answer = 400, {"error": str(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    threading.Thread(target=expire, daemon=True).start()
    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    make_server("headlines.db").serve_forever()
