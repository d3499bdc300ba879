"""Keeping LoRA adapters on a CUDA session's GPU. The runtime would upload one for every run."""

import weakref

from managed_ort._native import api, cuda_runtime
from managed_ort._native.handles import Handle, holding
from managed_ort.environment import process
from managed_ort.values.adapter import Adapter


class DeviceAdapters:
    """The copies in one session's GPU arena. Each lasts until the session or its adapter goes."""

    def __init__(self, session: Handle, cuda_index: int) -> None:
        self._session = session
        self._cuda_index = cuda_index
        self._copies = weakref.WeakKeyDictionary[Handle, Handle]()

    def on_device(self, adapter: Adapter) -> Adapter:
        if adapter.file is None:
            return adapter
        copy = self._copies.get(adapter.handle)
        if copy is None:
            copy = self._copies[adapter.handle] = self._upload(adapter.file)
        return adapter._replace(handle=copy)

    def _upload(self, file: bytes) -> Handle:
        with process.native_work(), holding(self._session.lock):
            arena = api.CreateAllocator(self._session, cuda_runtime.memory_info(self._cuda_index))
            keeps = [self._session, arena]
            return api.CreateLoraAdapterFromArray(file, len(file), arena, keeps=keeps)
