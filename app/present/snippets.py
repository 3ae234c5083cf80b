"""What to paste into another program."""

import json
import socket

import psutil

from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.present.plan_export import OWN_SHELL, Form, shell_line

_MESSAGES = [{"role": "user", "content": "Hello"}]


def curl_snippet(endpoint: Endpoint, model: str, shell: Form = OWN_SHELL) -> str:
    question = json.dumps({"model": model, "messages": _MESSAGES})
    headers = ["-H", f"Authorization: Bearer {endpoint.key}", "-H", "Content-Type: application/json"]
    words = [f"{endpoint.url}/v1/chat/completions", *headers, "-d"]
    if shell is Form.POWERSHELL:  # there, curl is another command, and quotes in an argument are lost
        return f"{shell_line([question], shell)} | curl.exe {shell_line([*words, '@-'], shell)}"
    return shell_line(["curl", *words, question], shell)


def openai_snippet(endpoint: Endpoint, model: str) -> str:
    return (
        "from openai import OpenAI\n\n"
        f"client = OpenAI(base_url={endpoint.url + '/v1'!r}, api_key={endpoint.key!r})\n"
        f"reply = client.chat.completions.create(model={model!r}, messages={_MESSAGES!r})\n"
        "print(reply.choices[0].message.content)"
    )


def network_addresses(port: int) -> list[str]:
    """As other computers would write them."""
    addresses = (each for interface in psutil.net_if_addrs().values() for each in interface)
    hosts = (each.address for each in addresses if each.family == socket.AF_INET)
    return [f"http://{host}:{port}/v1" for host in hosts if not host.startswith(("127.", "169.254."))]
