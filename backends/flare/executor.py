"""What a job runs at a site: it hands each message to the site's agent."""

import os
import shutil
import threading
from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal

from ..sites.link import agent_for
from ..workspace import Workspace
from .kits import SITE_FOLDER, old_job_folders
from .relay import PAYLOAD, TOPIC


class SiteExecutor(Executor):
    def __init__(self) -> None:
        super().__init__()
        self._agent, self._one_at_a_time = None, threading.Lock()

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN:
            for folder in old_job_folders(Workspace(Path(os.environ[SITE_FOLDER]))):
                shutil.rmtree(folder, ignore_errors=True)
            fl_ctx.get_engine().register_aux_message_handler(TOPIC, self._answer)  # pyright: ignore[reportOptionalMemberAccess]

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        return make_reply(ReturnCode.TASK_UNKNOWN)

    def _answer(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        reply = make_reply(ReturnCode.OK)
        if message := request.get(PAYLOAD):
            with self._one_at_a_time:
                self._agent = self._agent or agent_for(os.environ[SITE_FOLDER])
                reply[PAYLOAD] = self._agent.answer(bytes(message))
        return reply
