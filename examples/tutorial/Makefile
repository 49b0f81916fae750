# make            compiles the library, once
# make lesson4    builds ./lesson4 from 04_ring.cpp
# make check4     checks your exercises/04_ring.hpp
# make solution4  runs the same check on solutions/04_ring.hpp
# make clean      removes all that these have made

ACCEL ?= ../..
NVCC ?= nvcc

# -fPIC lets the notebook load the library.
flags := -std=c++20 -pthread -fPIC -Wall -DACCEL_COMPILED -I$(ACCEL)/include $(CXXFLAGS)
headers := $(shell find $(ACCEL)/include -type f)
library := build/launch.o build/shm.o
prepared := $(library) build/accel.hpp.gch
program = $(CXX) $(flags) -include build/accel.hpp $< $(library)

# $(call numbered,FOLDER/,4,.cpp) is FOLDER/04_ring.cpp.
numbered = $(or $(wildcard $1$2_*$3 $10$2_*$3),no-such-lesson)

.SILENT:
.SECONDEXPANSION:
.PHONY: library clean

library: $(prepared)

build/%.o: $(ACCEL)/src/%.cpp $(headers)
	mkdir -p $(@D)
	$(CXX) $(flags) -c $< -o $@

# A precompiled header saves each later build the reading of accel's.
build/accel.hpp.gch: $(headers)
	mkdir -p $(@D)
	echo '#include <accel/ddp.hpp>' >build/accel.hpp
	$(CXX) $(flags) -x c++-header -c build/accel.hpp -o $@

lesson%: $$(call numbered,,$$*,.cpp) $(wildcard *.hpp) $(prepared)
	$(program) $(optimize) -o $@

# This one times its own arithmetic.
lesson5: optimize := -O2 -ftree-vectorize

# This one is for GPUs, and uses accel's headers alone.
lesson12: 12_streams.cu course.hpp $(headers)
	$(NVCC) -std=c++20 -DACCEL_WITH_NCCL -I$(ACCEL)/include $(NVCCFLAGS) $< -lnccl -o $@

check%: $$(call numbered,checks/,$$*,.cpp) $(prepared)
	$(program) -Iexercises -o build/$@
	build/$@

solution%: $$(call numbered,checks/,$$*,.cpp) $(prepared)
	$(program) -Isolutions -o build/$@
	build/$@

clean:
	rm -rf build lesson[0-9] lesson1[0-2] checkpoints
