// The card's figures. They are read anew at every call, from the file that card.py writes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { MAX_PROGRAMS = 64, CARD_LUID = 0xC4B2, CARD_BUS = 1, NVIDIA = 0x10DE };
typedef unsigned long long Bytes;
typedef struct { unsigned pid; Bytes dedicated, shared; } Program;
typedef struct {
    char name[96];
    unsigned vendor, has_counters, count;
    Bytes total, dedicated, shared;
    Program programs[MAX_PROGRAMS];
} Card;

static Card read_card(void) {
    Card card = {0};
    FILE *file = NULL;
    // Windows refuses to open a file for the moment in which it is being replaced.
    for (int tries = 0; tries < 100 && !(file = _wfopen(_wgetenv(L"SIMULATED_WINDOWS_CARD"), L"r")); tries++) Sleep(10);
    if (!file) return card;
    fscanf(file, "%95[^\n] %u %llu %u", card.name, &card.vendor, &card.total, &card.has_counters);
    for (Program *each = card.programs; card.count < MAX_PROGRAMS; each++, card.count++) {
        if (fscanf(file, "%u %llu %llu", &each->pid, &each->dedicated, &each->shared) != 3) break;
        card.dedicated += each->dedicated;
        card.shared += each->shared;
    }
    fclose(file);
    return card;
}
