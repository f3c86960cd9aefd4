# The reference MCP servers, which the soak runs under `thaw wrap`.

MCP_SERVERS := $(BUILD)/tests/mcp-servers
soak: $(OBJ)/mcp-servers.stamp
e2e-needs: $(if $(THAW_SOAK),$(OBJ)/mcp-servers.stamp)
$(OBJ)/mcp-servers.stamp: scripts/mcp_servers.sh $(wildcard tests/mcp_servers/*) $(PYTHON_TOOLS) \
		$(call unless_present,$(MCP_SERVERS)/.complete)
	$(call show,SERVERS,$(MCP_SERVERS)) mkdir -p $(dir $(MCP_SERVERS)) && \
		scripts/mcp_servers.sh $(VENV) $(MCP_SERVERS) && touch $@
