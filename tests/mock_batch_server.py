"""A `MockServer` with OpenAI's and Anthropic's batch services.

Each request of a job goes through the script when the job is created, so `calls` lists what is billed. The script may
also return EXPIRE_REQUEST or CANCEL_REQUEST. Jobs stay in progress while `is_paused` is set.
"""

import json
import threading
import time
from datetime import UTC, datetime

from aiohttp import web

from tests.mock_server import DROP_CONNECTION, HANG_REQUEST, MockFailure, MockReply, MockServer

EXPIRE_REQUEST, CANCEL_REQUEST = "expired", "canceled"


class MockBatchServer(MockServer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.jobs, self.files, self.submissions = {}, {}, []
        self.is_paused, self.job_error = False, None
        self.create_actions = []
        """How the next requests to create a job fail. Only a `MockFailure` prevents the job."""
        self.created, self.polled = threading.Event(), threading.Event()

    def _list_routes(self):
        routes = [web.post("/v1/files", self._upload_file), web.get("/v1/files/{id}/content", self._download_file)]
        for path in ("/v1/batches", "/v1/messages/batches"):
            routes += [web.post(path, self._create_job), web.get(path, self._list_jobs)]
            routes += [web.get(path + "/{id}", self._get_job), web.get(path + "/{id}/results", self._download_file)]
        return [*super()._list_routes(), *routes]

    def _store_file(self, lines, file_id=None):
        file_id = file_id or f"file-{len(self.files)}"
        self.files[file_id] = lines
        return file_id if lines else None

    async def _upload_file(self, request):
        form = await request.post()
        assert form["purpose"] == "batch" and form["file"].filename.endswith(".jsonl")
        with form["file"].file as file:
            return web.json_response({"id": self._store_file(list(map(json.loads, file)))})

    async def _download_file(self, request):
        lines = reversed(self.files[request.match_info["id"]])  # results have no order
        return web.Response(text="".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))

    async def _create_job(self, request):
        action = self.create_actions.pop(0) if self.create_actions else None
        if not isinstance(action, MockFailure):
            self.submissions.append(body := await request.json())
            job_id = f"batch_{len(self.jobs)}"
            run_job = self._run_anthropic_job if "requests" in body else self._run_openai_job
            self.jobs[job_id] = run_job(job_id, body, request.headers)
            self.created.set()
        if action in (HANG_REQUEST, DROP_CONNECTION) or isinstance(action, MockFailure):
            return await self._respond(request, None, action)
        return web.json_response(self._describe_job(job_id))

    def _run_script(self, body, headers):
        action = self.script(self._record_call(body, headers))
        return (
            MockReply(action) if isinstance(action, str) and action not in (EXPIRE_REQUEST, CANCEL_REQUEST) else action
        )

    def _run_openai_job(self, job_id, body, headers):
        outputs, errors, state = [], [], "failed" if self.job_error else "completed"
        for line in [] if self.job_error else self.files[body["input_file_id"]]:
            assert (line["method"], line["url"]) == ("POST", body["endpoint"])
            action, result = self._run_script(line["body"], headers), {"custom_id": line["custom_id"], "error": None}
            if isinstance(action, MockReply):
                response = {"status_code": 200, "body": action.build_body(line["url"], line["body"]["model"])}
                outputs.append(result | {"response": response})
            elif isinstance(action, MockFailure):
                errors.append(result | {"response": {"status_code": action.status, "body": json.loads(action.text)}})
            else:
                state = {EXPIRE_REQUEST: "expired", CANCEL_REQUEST: "cancelled"}[action]
                errors.append(result | {"response": None, "error": {"code": f"batch_{state}", "message": "not run"}})
        return body | {
            "id": job_id,
            "object": "batch",
            "status": state,
            "created_at": int(time.time()),
            "errors": self.job_error and {"data": [{"message": self.job_error}]},
            "output_file_id": self._store_file(outputs),
            "error_file_id": self._store_file(errors),
            "request_counts": {"total": len(outputs + errors), "completed": len(outputs), "failed": len(errors)},
        }

    def _run_anthropic_job(self, job_id, body, headers):
        lines, counts = [], dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        for request in body["requests"]:
            action = self._run_script(request["params"], headers)
            if isinstance(action, MockReply):
                result = {"type": "succeeded", "message": action.anthropic(request["params"]["model"])}
            elif isinstance(action, MockFailure):
                error = {"type": "invalid_request_error" if action.status < 500 else "api_error"}
                result = {"type": "errored", "error": {"type": "error", "error": error | {"message": action.message}}}
            else:
                result = {"type": action}
            counts[result["type"]] += 1
            lines.append({"custom_id": request["custom_id"], "result": result})
        self._store_file(lines, job_id)
        times = dict.fromkeys(("created_at", "expires_at"), datetime.now(UTC).isoformat())
        fields = {"processing_status": "ended", "results_url": f"{self.url}/v1/messages/batches/{job_id}/results"}
        return {"id": job_id, "type": "message_batch", "request_counts": counts} | fields | times

    def _describe_job(self, job_id):
        job = self.jobs[job_id]
        return job | {"status" if "status" in job else "processing_status": "in_progress"} if self.is_paused else job

    async def _get_job(self, request):
        self.polled.set()
        if request.match_info["id"] not in self.jobs:
            return web.json_response({"error": {"message": "no such batch"}}, status=404)
        return web.json_response(self._describe_job(request.match_info["id"]))

    async def _list_jobs(self, request):
        """Return one job per page, newest first."""
        job_ids = list(reversed(self.jobs))
        if cursor := request.query.get("after_id" if "messages" in request.path else "after"):
            job_ids = job_ids[job_ids.index(cursor) + 1 :]
        page = {"data": list(map(self._describe_job, job_ids[:1])), "has_more": len(job_ids) > 1}
        return web.json_response(page | {"last_id": job_ids[0] if job_ids else None})
