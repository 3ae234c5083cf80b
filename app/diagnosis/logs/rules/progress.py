"""Lines that show a run starting, or going well."""

STARTS = (
    r"\bbuild(?:_info)?(?::| =) b?\d+[ -]",
    r"load_model: loading model",
    r"llama_model_loader: loaded meta data",
    r"llama\.cpp: loading model from",
    r"msg=\"?starting (?:llama[ -]server|runner)",
    r"msg=\"?server config",
    r"welcome to koboldcpp",
    r"vllm api server version",
    r"text_generation_launcher: args \{",
)
# Not "HTTP server is listening" or Ollama's "Listening on": those come before the model loads.
SUCCESSES = (
    r": server is listening on",
    r"llama_server: listening on",
    r": model loaded\b",
    r"eval time = ",
    r"eval rate: ",
    r"(?:runner|llama-server) started in ",
    r"load (?:text )?model ok: true",
    r"(?:ctx|context)limit: ?\d",
    r"time taken - processing:",
    r"application startup complete",
    r"avg generation throughput",
    r"uvicorn running on",
    r"router.{0,60}: (?:connected|success)\b",
    r"engine (?:built|generation completed) in",
    r"&&&& passed",
    r"\| (?:pp|tg) ?\d+ \|",
    r"\[ prompt: \d",
)
# These also follow a request that failed, so they do not show that a failure was got past.
SIGNS_OF_LIFE = (
    r"all slots are idle",
    r"\| 200 \|.{0,60} post \W?/(?:api/(?:chat|generate)|v1/)",
    r"post /\S*(?:completions?|generate)\b.{0,24} 200\b",
    r"prompt processing(?: progress| done|, n_tokens)",
    r"100% gpu(?<=b 100% gpu)\b",
    r"\"(?:msg|message)\": ?\"model loaded",
    r"shard (?:\d+ )?ready in",
    r"generated prediction:",
    r"graph capturing finished",
    r"please connect to custom endpoint",
)
RETRIES = (
    r"retrying without pipeline parallelism",
    r"applying backoff",
    r"skipping tactic",
    r"the tensor api (?:is not supported|does not support)",
)
