"""A search service over a folder of Markdown, built with Haystack and its components for vLLM, unchanged.

    pip install haystack-ai vllm-haystack
    estafet serve sentence-transformers/all-MiniLM-L6-v2 --port 8001 &
    estafet serve cross-encoder/ms-marco-MiniLM-L6-v2 --port 8002 &
    python examples/retrieval.py
    curl 'http://127.0.0.1:8080/search?q=how+do+I+keep+the+cache+on+disk'

The embedder finds some candidates, and the reranker puts them in order.
"""

import argparse
import json
import os
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

# Haystack reads this as it is imported.
os.environ.setdefault("HAYSTACK_TELEMETRY_ENABLED", "False")

from haystack import Document, Pipeline  # noqa: E402
from haystack.components.preprocessors import DocumentSplitter  # noqa: E402
from haystack.components.retrievers.in_memory import InMemoryEmbeddingRetriever  # noqa: E402
from haystack.components.writers import DocumentWriter  # noqa: E402
from haystack.document_stores.in_memory import InMemoryDocumentStore  # noqa: E402
from haystack_integrations.components.embedders.vllm import VLLMDocumentEmbedder, VLLMTextEmbedder  # noqa: E402
from haystack_integrations.components.rankers.vllm import VLLMRanker  # noqa: E402

# A passage that is longer than the model takes is cut, and not refused.
TRUNCATE = {"truncate_prompt_tokens": -1}


def read_sections(folder: Path) -> Iterator[Document]:
    """A document for each heading of each page."""
    for page in sorted(folder.glob("*.md")):
        for section in page.read_text(encoding="utf-8-sig").split("\n## "):
            heading, _, text = section.partition("\n")
            if text.strip():
                yield Document(content=text.strip(), meta={"page": page.name, "heading": heading.lstrip("# ")})


def build_index(options: argparse.Namespace) -> InMemoryDocumentStore:
    store = InMemoryDocumentStore()
    embedder = VLLMDocumentEmbedder(
        model=options.embedder,
        api_base_url=f"{options.embedder_url}/v1",
        meta_fields_to_embed=["heading"],
        extra_parameters=TRUNCATE,
        progress_bar=False,
        raise_on_failure=True,
    )
    pipeline = Pipeline()
    pipeline.add_component("splitter", DocumentSplitter(split_by="word", split_length=100))
    pipeline.add_component("embedder", embedder)
    pipeline.add_component("writer", DocumentWriter(store))
    pipeline.connect("splitter", "embedder")
    pipeline.connect("embedder.documents", "writer.documents")
    pipeline.run({"splitter": {"documents": list(read_sections(options.folder))}})
    return store


def build_search(options: argparse.Namespace, store: InMemoryDocumentStore) -> Pipeline:
    embedder = VLLMTextEmbedder(
        model=options.embedder, api_base_url=f"{options.embedder_url}/v1", extra_parameters=TRUNCATE
    )
    ranker = VLLMRanker(
        model=options.reranker,
        api_base_url=f"{options.reranker_url}/v1",
        top_k=3,
        meta_fields_to_embed=["heading"],
        extra_parameters=TRUNCATE,
    )
    pipeline = Pipeline()
    pipeline.add_component("embedder", embedder)
    pipeline.add_component("retriever", InMemoryEmbeddingRetriever(store, top_k=12))
    pipeline.add_component("ranker", ranker)
    pipeline.connect("embedder.embedding", "retriever.query_embedding")
    pipeline.connect("retriever.documents", "ranker.documents")
    return pipeline


def make_server(search: Pipeline, port: int) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            query = parse_qs(url.query).get("q", [""])[0]
            if url.path != "/search" or not query:
                self.send_error(400, "ask for /search?q=QUESTION")
                return
            found = search.run({"embedder": {"text": query}, "ranker": {"query": query}})["ranker"]["documents"]
            results = [
                {"page": each.meta["page"], "heading": each.meta["heading"], "score": each.score, "text": each.content}
                for each in found
            ]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(results, indent=2).encode() + b"\n")

    return HTTPServer(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path(__file__).resolve().parents[1] / "docs")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--embedder-url", default="http://127.0.0.1:8001")
    parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--reranker-url", default="http://127.0.0.1:8002")
    parser.add_argument("--port", type=int, default=8080)
    options = parser.parse_args()
    if not any(options.folder.glob("*.md")):
        parser.error(f"{options.folder} has no .md file")
    store = build_index(options)
    server = make_server(build_search(options, store), options.port)
    print(f"Searching {store.count_documents()} passages on http://127.0.0.1:{server.server_port}/search", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
