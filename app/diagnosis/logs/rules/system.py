"""Recognises builds that the operating system cannot run, or will not."""

from functools import partial

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.programs import System
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

_too_old = partial(
    Rule,
    "system_too_old",
    Cause.DRIVER_PROBLEM,
    Weight.PRECISE,
    detail="It calls on a part of the system that this version lacks. No setting and no other model helps.",
)
_blocked = partial(Rule, "blocked_by_system", Cause.ACCESS_DENIED, Weight.PRECISE)

# Smart App Control also blocks an unsigned library beside a signed program: https://github.com/janhq/jan/issues/8816
APP_CONTROL = _blocked(
    system=System.WINDOWS,
    summary="Smart App Control, or a company's policy, blocked an unsigned file of the program.",
    detail="Windows refuses the program, or one of its libraries, because it cannot tell who published it. The file "
    "is not damaged, and its permissions are not at fault.",
    signs=r"""
    application control policy has
    ~smart app control (?:has )?blocked
    blocked by (?:smart app control|group policy|your organization's device guard|your system administrator)
    used (?:windows defender application|app) control (?:for business )?to block
    did not meet the \w+ signing level
    status_system_integrity_policy_violation
    0xc0e90002\b
    3236495362\b
    1058471934\b
    18446744072651079682\b
    4551(?<=rror 4551)\b
    (?:error[ _]?code|code|error|errno|getlasterror)["']? ?[:=]? ?\(?4551\b
    """,
    fix="Use a signed build of the program. On a company's computer, ask its administrator to allow the file. On your "
    "own, Smart App Control is in Windows Security, under App & browser control. It has no exceptions, and on some "
    "versions it cannot be turned on again without resetting Windows.",
)

RULES = (
    APP_CONTROL,
    _blocked(
        system=System.MACOS,
        summary="macOS blocked an unsigned file of the program.",
        detail="Gatekeeper refuses a download whose publisher it cannot verify. The file is not damaged.",
        signs=r"""
        library load disallowed by system policy
        cannot be opened because (?:the developer cannot be verified|apple cannot check it)
        apple could not verify .{1,100} is free of malware
        """,
        fix="If you trust where it came from, press Open Anyway in System Settings, under Privacy & Security.",
    ),
    _too_old(
        system=System.MACOS,
        summary="This build needs a newer macOS.",
        signs=r"""
        which is newer than running os
        built for newer (?:macos|osx|mac os x) version .{0,40}than (?:running|the current)
        expected in: (?:<[\w-]+> )?'?/(?:system/library|usr/lib)/
        symbol not found: \(?_(?:cblas_\w+\$newlapack|objc_class_\$_mtl)\w*
        library not loaded: '?/system/library/
        ~(?:requires|needs) macos (?:version )?\d+[\d.]* or (?:later|newer|higher)
        macos \d+ \(\d+\) or later required
        language version \S+ which is not supported on this os
        deployment target .{0,40}not supported on this os
        """,
    ),
    _too_old(
        system=System.LINUX,
        summary="This build needs a newer Linux.",
        signs=r"version \W?(?:glibc|glibcxx|cxxabi)_[\d.,]+\W? not found",
    ),
    Rule(
        "metal_shaders",
        Cause.DRIVER_PROBLEM,
        Weight.CAUSE,
        system=System.MACOS,
        summary="Metal's shaders did not compile.",
        detail="The program's code for the GPU does not suit this Mac or this version of macOS. The model is not at "
        "fault.",
        signs=r"""
        error domain=(?:mtllibraryerrordomain|agxmetal\w*|compilererror)
        failed to (?:initialize|create|compile|load) (?:the )?metal (?:library|shaders?|pipeline)
        unable to build metal library
        static_assert failed.{0,40}tensor_ops_detail
        ggml_metal_\w+: (?:error: )?(?:failed to (?:compile pipeline|create library)|metal library is nil)
        program_source:\d+:\d+: (?:fatal )?error:
        """,
        survivable=True,
    ),
)
