# Ray, for the tests and the benchmark of thaw.ray.

RAY := $(BUILD)/tests/ray
fleet-needs: all $(OBJ)/ray.stamp
$(OBJ)/ray.stamp: tests/fleet/requirements.txt $(PYTHON_TOOLS) \
		$(call unless_present,$(RAY)/.complete)
	$(call show,RAY,$(RAY)) mkdir -p $(dir $(RAY)) && scripts/ray.sh $(VENV) $(RAY) && touch $@

.PHONY: bench-ray
bench-ray: fleet-needs
	THAW_BUILD=$(BUILD) $(VENV)/bin/python tests/with_ray.py dev/bench/ray_overhead.py
