"""Signs in to the Hub. The token is kept where the Hub's own tools keep it."""

import re
from pathlib import Path

from huggingface_hub import constants, errors, get_token, login

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.text import one_line
from elbowroom.app.models.hub.client import name_of_account
from elbowroom.app.models.hub.refusals import hub_errors, hub_name, token_variable
from elbowroom.app.store.files import delete_file

TOKENS_PAGE = "https://huggingface.co/settings/tokens"
_MAKE_ONE = f"Make a token with read access at {TOKENS_PAGE}, and paste all of it."


def account_name() -> str | None:
    if not get_token():
        return None
    with hub_errors("your account"):
        return one_line(name_of_account(), 80)


def sign_in(token: str) -> str:
    """Keep the token and return the account's name. A token that the Hub refuses is not kept."""
    if not re.fullmatch(r"[!-~]+", token := token.strip()) or token.startswith("api_org"):
        raise Problem("That is not a personal access token.", _MAKE_ONE)
    _refuse_beside_variable()
    with using_file(constants.HF_TOKEN_PATH), hub_errors("your account"):
        try:
            name = name_of_account(token)  # first, since the client's own check waits for a silent Hub for ever
            login(token, skip_if_logged_in=False)
        except errors.HfHubHTTPError as error:
            if error.response.status_code != 401:
                raise
            raise Problem(f"{hub_name()} refused that token.", _MAKE_ONE) from error
    return one_line(name, 80)


def sign_out() -> None:
    """Forget only the token in use. The client's own logout would also drop the others, and git's."""
    _refuse_beside_variable()
    with using_file(constants.HF_TOKEN_PATH):
        delete_file(Path(constants.HF_TOKEN_PATH))


def _refuse_beside_variable() -> None:
    if variable := token_variable():
        raise Problem(f"The variable {variable} is set, and is used instead of any sign-in.", "Unset it first.")
