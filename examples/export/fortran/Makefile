# `make run` exports Hydro's sweeps, builds blast.f90 with them, and runs that on two ranks.
# For a GPU: make run DEVICE=cuda
DEVICE ?= cpu
BUILD ?= build/$(DEVICE)
TRIGA ?= triga
MPIEXEC ?= mpiexec -n 2
MPIFC ?= $(shell command -v mpifort)
FFLAGS ?= -O2 -Wall

# Without an MPI for Fortran, gfortran links with the MPICH that `pip install mpich` brings.
ifeq ($(MPIFC),)
MPICH ?= $(abspath $(dir $(shell command -v mpiexec.hydra))..)
COMPILER := $(if $(filter default,$(origin FC)),gfortran,$(FC))
BINDINGS := mpich_in_c.f90
LDLIBS += -L$(MPICH)/lib -lmpi -Wl,-rpath,$(MPICH)/lib
else
COMPILER := $(MPIFC)
endif

$(BUILD)/blast: blast.f90 $(BINDINGS) $(BUILD)/libsweeps.so
	cd $(BUILD) && $(COMPILER) $(FFLAGS) sweeps.f90 $(abspath $(BINDINGS) $<) \
		-L. -lsweeps -Wl,-rpath,'$$ORIGIN' $(LDLIBS) -o blast

$(BUILD)/libsweeps.so: sweeps.py ../../blast.nml
	$(TRIGA) export $< --device $(DEVICE) --folder $(BUILD) $(EXPORT_FLAGS)

.PHONY: run
run: $(BUILD)/blast
	$(MPIEXEC) $< ../../blast.nml
