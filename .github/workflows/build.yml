name: Build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  PYTHON: "3.11"
  VULKAN: "1.4.313.0"

jobs:
  # A release is built only from a commit that passes. Other commits are tested by that workflow itself.
  tests:
    if: github.ref_type == 'tag'
    uses: ./.github/workflows/tests.yml

  bundle:
    needs: tests
    if: ${{ !cancelled() && (needs.tests.result == 'success' || needs.tests.result == 'skipped') }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest glibc that Qt's wheel runs on. GitHub retires this runner on 17 April 2027.
          - { os: ubuntu-22.04, backend: vulkan }
          - { os: windows-2022, backend: vulkan }
          - { os: macos-15, backend: metal }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 150
    env:
      BACKEND: ${{ matrix.backend }}
      MACOSX_DEPLOYMENT_TARGET: "14.0"
      SIGN_MACOS: ${{ github.event_name != 'pull_request' && secrets.MACOS_CERTIFICATE != '' }}
      SIGN_WINDOWS: ${{ github.event_name != 'pull_request' && secrets.WINDOWS_CERTIFICATE != '' }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON }}
      - if: matrix.backend == 'vulkan'
        uses: jakoch/install-vulkan-sdk-action@v1
        with:
          vulkan_version: ${{ env.VULKAN }}
          install_runtime: true
          cache: true

      - id: wheel
        uses: actions/cache/restore@v5
        with:
          path: build/wheel
          key: wheel-${{ matrix.os }}-${{ matrix.backend }}-${{ env.VULKAN }}-${{ hashFiles('pyproject.toml', 'packaging/embedded_wheel.py') }}
      - name: Compile llama.cpp
        if: runner.os != 'Windows' && steps.wheel.outputs.cache-hit != 'true'
        run: |
          wheel=$(python packaging/embedded_wheel.py --backend "$BACKEND")
          mkdir -p build/wheel
          cp "$wheel" build/wheel
      - if: runner.os == 'Windows' && steps.wheel.outputs.cache-hit != 'true'
        uses: ilammy/msvc-dev-cmd@v1
      - name: Compile llama.cpp with Ninja
        if: runner.os == 'Windows' && steps.wheel.outputs.cache-hit != 'true'
        shell: pwsh # Git's bash has a link.exe of its own, which hides the compiler's
        env:
          CMAKE_GENERATOR: Ninja # under Visual Studio's generator, the Vulkan shader tool's paths grow too long
        run: |
          python -m pip install ninja
          if ($LASTEXITCODE) { exit $LASTEXITCODE }
          $wheel = python packaging/embedded_wheel.py --backend $env:BACKEND
          if ($LASTEXITCODE) { exit $LASTEXITCODE }
          New-Item -ItemType Directory -Force build/wheel
          Copy-Item $wheel build/wheel
      - if: steps.wheel.outputs.cache-hit != 'true'
        uses: actions/cache/save@v5 # at once, so that a later failure does not cost the compile
        with:
          path: build/wheel
          key: ${{ steps.wheel.outputs.cache-primary-key }}

      - name: Import the macOS certificate
        if: runner.os == 'macOS' && env.SIGN_MACOS == 'true'
        env:
          CERTIFICATE: ${{ secrets.MACOS_CERTIFICATE }}
          PASSWORD: ${{ secrets.MACOS_CERTIFICATE_PASSWORD }}
        run: |
          keychain=$RUNNER_TEMP/signing.keychain-db file=$RUNNER_TEMP/signing.p12 key=$(uuidgen)
          base64 --decode <<<"$CERTIFICATE" >"$file"
          security create-keychain -p "$key" "$keychain"
          security set-keychain-settings -lut 21600 "$keychain"
          security unlock-keychain -p "$key" "$keychain"
          security import "$file" -P "$PASSWORD" -f pkcs12 -k "$keychain" -T /usr/bin/codesign
          rm "$file"
          security set-key-partition-list -S apple-tool:,apple: -k "$key" "$keychain" >/dev/null
          security list-keychains -d user -s "$keychain"
          identity=$(security find-identity -v -p codesigning "$keychain" | awk '/Developer ID Application/ {print $2; exit}')
          echo "MACOS_SIGNING_IDENTITY=${identity:?The certificate is no Developer ID Application}" >>"$GITHUB_ENV"
      - name: Import the Windows certificate
        if: runner.os == 'Windows' && env.SIGN_WINDOWS == 'true'
        shell: pwsh
        env:
          CERTIFICATE: ${{ secrets.WINDOWS_CERTIFICATE }}
          PASSWORD: ${{ secrets.WINDOWS_CERTIFICATE_PASSWORD }}
        run: |
          $file = Join-Path $env:RUNNER_TEMP signing.pfx
          [IO.File]::WriteAllBytes($file, [Convert]::FromBase64String($env:CERTIFICATE))
          $password = ConvertTo-SecureString $env:PASSWORD -AsPlainText -Force
          $imported = Import-PfxCertificate -FilePath $file -CertStoreLocation Cert:\CurrentUser\My -Password $password
          Remove-Item $file
          "WINDOWS_CERTIFICATE_SHA1=$(($imported | Where-Object HasPrivateKey).Thumbprint)" >> $env:GITHUB_ENV

      - name: Build
        env:
          APPLE_ID: ${{ env.MACOS_SIGNING_IDENTITY && secrets.APPLE_ID }}
          APPLE_TEAM_ID: ${{ env.MACOS_SIGNING_IDENTITY && secrets.APPLE_TEAM_ID }}
          APPLE_APP_PASSWORD: ${{ env.MACOS_SIGNING_IDENTITY && secrets.APPLE_APP_PASSWORD }}
          DEB_MAINTAINER: ${{ vars.DEB_MAINTAINER }}
        run: python packaging/build.py --backend "$BACKEND" --engine build/wheel/*.whl

      - name: Install the .deb and use it, with no Vulkan driver or loader
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends ./dist/*.deb \
            xvfb xdotool imagemagick tesseract-ocr tesseract-ocr-eng libglib2.0-bin
          sudo dpkg --remove --force-depends libvulkan1
          python packaging/smoke.py /usr/bin/elbowroom --desktop-entry /usr/share/applications/elbowroom.desktop
      - name: Run the installer and use it
        if: runner.os == 'Windows'
        shell: pwsh
        run: |
          $folder = Join-Path $env:RUNNER_TEMP Elbowroom
          Start-Process (Get-Item dist/*-setup.exe) -ArgumentList '/VERYSILENT', '/SUPPRESSMSGBOXES', "/DIR=$folder" -Wait
          if ($env:SIGN_WINDOWS -eq 'true') {
            $signatures = Get-ChildItem $folder -Recurse -Include *.exe, *.dll, *.pyd | Get-AuthenticodeSignature
            if ($left = $signatures | Where-Object Status -ne Valid) { throw "Not signed: $($left.Path)" }
          }
          python packaging/smoke.py (Join-Path $folder elbowroom.exe)
      - name: Open the disk image and use it
        if: runner.os == 'macOS'
        run: |
          hdiutil attach dist/*.dmg -nobrowse -mountpoint "$RUNNER_TEMP/volume"
          python packaging/smoke.py "$RUNNER_TEMP/volume/Elbowroom.app/Contents/MacOS/elbowroom"

      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: screenshot-${{ runner.os }}
          if-no-files-found: ignore
          path: smoke.png
      - uses: actions/upload-artifact@v7 # only a download that has answered is kept
        with:
          name: Elbowroom-${{ runner.os }}
          compression-level: 0
          path: |
            dist/*.tar.xz
            dist/*.deb
            dist/*-setup.exe
            dist/*.dmg
