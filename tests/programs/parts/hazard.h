// What every test program in C or C++ needs.
#pragma once
#include <stdio.h>
#include <stdlib.h>

// Keeps a procedure whole and under its own name, so that its entries can be counted.
#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

// Fails the original as well, so that a program cannot stop showing its hazard unnoticed.
#define CHECK(claim) ((claim) ? (void)0 : (printf("line %d: not %s\n", __LINE__, #claim), exit(1)))

// Work that the compiler may not drop.
__attribute__((unused)) static volatile unsigned sink;
