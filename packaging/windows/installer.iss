; Compiled by bundle/windows.py, which defines Version, Folder and Icon, and Signed if there is a certificate.

[Setup]
AppId=Elbowroom
AppName=Elbowroom
AppVersion={#Version}
DefaultDirName={autopf}\Elbowroom
DisableProgramGroupPage=yes
PrivilegesRequired=lowest
PrivilegesRequiredOverridesAllowed=commandline
ArchitecturesAllowed=x64compatible
ArchitecturesInstallIn64BitMode=x64compatible
MinVersion=10.0.17763
ChangesAssociations=yes
SetupIconFile={#Icon}
UninstallDisplayIcon={app}\elbowroom-gui.exe
Compression=lzma2
SolidCompression=yes
WizardStyle=modern
#ifdef Signed
; This also signs the uninstaller, and the copy of itself that Setup runs from the temporary folder.
SignTool=elbowroom
SignedUninstaller=yes
#endif

[Tasks]
Name: "desktopicon"; Description: "{cm:CreateDesktopIcon}"; Flags: unchecked

[InstallDelete]
; An older version's libraries must not mix with these.
Type: filesandordirs; Name: "{app}\_internal"

[Files]
Source: "{#Folder}\*"; DestDir: "{app}"; Flags: ignoreversion recursesubdirs

[Icons]
Name: "{autoprograms}\Elbowroom"; Filename: "{app}\elbowroom-gui.exe"
Name: "{autodesktop}\Elbowroom"; Filename: "{app}\elbowroom-gui.exe"; Tasks: desktopicon

[Registry]
Root: HKA; Subkey: "Software\Classes\.gguf\OpenWithProgids"; ValueType: string; ValueName: "Elbowroom.gguf"; ValueData: ""; Flags: uninsdeletevalue
Root: HKA; Subkey: "Software\Classes\Elbowroom.gguf"; ValueType: string; ValueName: ""; ValueData: "GGUF model"; Flags: uninsdeletekey
Root: HKA; Subkey: "Software\Classes\Elbowroom.gguf\DefaultIcon"; ValueType: string; ValueName: ""; ValueData: "{app}\elbowroom-gui.exe,0"
Root: HKA; Subkey: "Software\Classes\Elbowroom.gguf\shell\open\command"; ValueType: string; ValueName: ""; ValueData: """{app}\elbowroom-gui.exe"" ""%1"""

[Run]
Filename: "{app}\elbowroom-gui.exe"; Description: "{cm:LaunchProgram,Elbowroom}"; Flags: nowait postinstall skipifsilent
