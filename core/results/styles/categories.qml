{% macro renderer(expression, categories, stroke_width_expression=none) %}
<renderer-v2 type="categorizedSymbol" attr="{{ expression }}">
  <categories>
    {% for category in categories %}
    <category value="{{ category.value }}" label="{{ category.label }}" symbol="{{ loop.index0 }}" render="true"/>
    {% endfor %}
  </categories>
  <symbols>
    {% for category in categories %}
    <symbol name="{{ loop.index0 }}" type="{{ category.symbol_type }}">
      <layer class="{{ 'SimpleMarker' if category.symbol_type == 'marker' else 'SimpleFill' }}">
        <Option type="Map">
          {% for name, value in category.properties.items() %}
          <Option type="QString" name="{{ name }}" value="{{ value }}"/>
          {% endfor %}
        </Option>
        {% if stroke_width_expression %}
        <data_defined_properties>
          <Option type="Map">
            <Option type="Map" name="properties">
              <Option type="Map" name="outlineWidth">
                <Option type="bool" name="active" value="true"/>
                <Option type="QString" name="expression" value="{{ stroke_width_expression }}"/>
                <Option type="int" name="type" value="3"/>
              </Option>
            </Option>
            <Option type="QString" name="type" value="collection"/>
          </Option>
        </data_defined_properties>
        {% endif %}
      </layer>
    </symbol>
    {% endfor %}
  </symbols>
</renderer-v2>
{% endmacro %}
<qgis version="3.28.0" styleCategories="Symbology">
  {{ renderer(expression, categories) }}
</qgis>
