"""Keeps to one window for each user and home folder. A second start hands its arguments to the first."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QDir, QLockFile, QObject, Signal
from PySide6.QtNetwork import QLocalServer, QLocalSocket

from elbowroom.app.store.home import Home

_PATIENCE = 5.0  # seconds for a first instance that is itself still starting


class Instance(QObject):
    asked = Signal(list)  # A later start has handed these arguments over.

    def __init__(self, home: Home) -> None:
        super().__init__()
        self._name = f"elbowroom-{hashlib.sha256(os.fsencode(f'{Path.home()}|{home.root}')).hexdigest()[:16]}"
        self._lock, self._server = QLockFile(QDir.temp().filePath(f"{self._name}.lock")), QLocalServer(self)
        self._lock.setStaleLockTime(0)  # stale only once its process has gone
        self._server.setSocketOptions(QLocalServer.SocketOption.UserAccessOption)
        self._server.newConnection.connect(self._accept)

    def hand_over(self, arguments: list[str]) -> bool:
        """Hand the arguments to the first instance.

        Return False if this process is to open the window, because it is the first or the first does not answer.
        """
        deadline = time.monotonic() + _PATIENCE
        while not self._lock.tryLock(0):
            if self._send(arguments):
                return True
            if time.monotonic() > deadline or self._lock.error() != QLockFile.LockError.LockFailedError:
                return False
            time.sleep(0.1)
        QLocalServer.removeServer(self._name)  # A crash may have left the socket behind.
        self._server.listen(self._name)
        return False

    def close(self) -> None:
        self._server.close()
        self._lock.unlock()

    def _send(self, arguments: list[str]) -> bool:
        socket = QLocalSocket()
        socket.connectToServer(self._name)
        if not socket.waitForConnected(500):
            return False
        # The first instance has another working folder.
        absolute = [str(Path(each).absolute()) if os.path.lexists(each) else each for each in arguments]
        socket.write(json.dumps(absolute).encode() + b"\n")
        return socket.waitForReadyRead(int(_PATIENCE * 1000))

    def _accept(self) -> None:
        socket = self._server.nextPendingConnection()
        socket.disconnected.connect(socket.deleteLater)
        socket.readyRead.connect(lambda: self._read(socket))
        self._read(socket)

    def _read(self, socket: QLocalSocket) -> None:
        if socket.canReadLine():
            line = bytes(socket.readLine().data())
            socket.write(b"ok\n")
            socket.flush()
            with suppress(ValueError, TypeError):
                self.asked.emit([str(each) for each in json.loads(line)])
