import sys

from elbowroom.app.chat.readers.process import main

sys.exit(main(sys.argv[1:]))
