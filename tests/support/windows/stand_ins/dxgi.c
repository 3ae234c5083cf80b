// DXGI's list of adapters: the card, and then the software renderer that every Windows has.
// The interfaces' tables are those of Windows's own headers, so the places that the reader calls are checked.
#include "ledger.h"
#include <initguid.h>
#include <dxgi.h>

static IDXGIAdapter1 adapters[2];

static HRESULT WINAPI describe(IDXGIAdapter1 *adapter, DXGI_ADAPTER_DESC1 *out) {
    Card card = read_card();
    *out = (DXGI_ADAPTER_DESC1){L"Microsoft Basic Render Driver", 0x1414, .Flags = DXGI_ADAPTER_FLAG_SOFTWARE};
    if (adapter == adapters) {
        *out = (DXGI_ADAPTER_DESC1){.VendorId = card.vendor, .DedicatedVideoMemory = card.total};
        MultiByteToWideChar(CP_UTF8, 0, card.name, -1, out->Description, ARRAYSIZE(out->Description));
    }
    out->SharedSystemMemory = 8ull << 30;
    out->AdapterLuid.LowPart = CARD_LUID + (adapter - adapters);
    return S_OK;
}

static ULONG WINAPI release_adapter(IDXGIAdapter1 *adapter) { return 0; }
static IDXGIAdapter1Vtbl adapter_calls = {.Release = release_adapter, .GetDesc1 = describe};

static HRESULT WINAPI enumerate(IDXGIFactory1 *factory, UINT index, IDXGIAdapter1 **out) {
    if (index >= ARRAYSIZE(adapters)) return DXGI_ERROR_NOT_FOUND;
    adapters[index].lpVtbl = &adapter_calls;
    *out = &adapters[index];
    return S_OK;
}

static ULONG WINAPI release_factory(IDXGIFactory1 *factory) { return 0; }
static IDXGIFactory1Vtbl factory_calls = {.Release = release_factory, .EnumAdapters1 = enumerate};
static IDXGIFactory1 factory = {&factory_calls};

HRESULT WINAPI CreateDXGIFactory1(REFIID wanted, void **out) {
    if (!IsEqualIID(wanted, &IID_IDXGIFactory1)) return E_NOINTERFACE;
    *out = &factory;
    return S_OK;
}
