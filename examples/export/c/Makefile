# `make run` exports the kernels of heat.py, builds plate.c with them, and runs that.
# For a GPU: make run DEVICE=cuda
DEVICE ?= cpu
BUILD ?= build/$(DEVICE)
TRIGA ?= triga
CFLAGS ?= -O2 -Wall -Wextra

$(BUILD)/plate: plate.c $(BUILD)/libheat.so
	$(CC) $(CFLAGS) -I$(BUILD) $< -L$(BUILD) -lheat -Wl,-rpath,'$$ORIGIN' -o $@

$(BUILD)/libheat.so: heat.py
	$(TRIGA) export $< --device $(DEVICE) --folder $(BUILD) $(EXPORT_FLAGS)

.PHONY: run
run: $(BUILD)/plate
	$<
